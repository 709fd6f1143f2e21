"""Pretrain a stack of denoising autoencoders on 8x8 digits, then fine-tune it."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from eigencoder import DeepClassifier

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = DeepClassifier((256, 128), random_state=0).fit(X_train, y_train)
for layer, curve in enumerate(model.pretrain_curves_, 1):
    print(f"pretraining layer {layer}: loss {curve[0]:.2f} -> {curve[-1]:.2f}")
print(f"test accuracy: {model.score(X_test, y_test):.1%}")
