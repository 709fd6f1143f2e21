"""100 labelled USPS digits, with and without 7,191 unlabelled ones."""

import matplotlib.pyplot as plt
from data import images, options

from eigencoder import DeepClassifier, plot

X, y, X_test, y_test = images("usps")
alone = DeepClassifier((256, 128), pretrain_epochs=0, random_state=0).fit(X[:100], y[:100])
model = DeepClassifier((256, 128), epochs=40, random_state=0).fit(
    X[:100], y[:100], X_unlabeled=X[100:]
)
print(f"labels alone:         {alone.score(X_test, y_test):.1%}")
print(f"with unlabelled rows: {model.score(X_test, y_test):.1%}")

figure, axes = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
plot.training_curves(model, ax=axes[0])
plot.filters(model, ax=axes[1]).set_title("first layer")
plot.code_map(model, X_test, y_test, ax=axes[2])
figure.savefig(options.output / "few_labels.png", dpi=80)
