"""What each "auto" means. A fit asks once, and then only follows the recipe."""

from .autoencoder import clean_scaling, for_autoencoder
from .choices import Facts, Inherited, Recipe
from .detector import for_detector
from .rules import default_noise_level, penalty_settings
from .supervised import for_supervised, units_for_linear

__all__ = [
    "Facts",
    "Inherited",
    "Recipe",
    "clean_scaling",
    "default_noise_level",
    "for_autoencoder",
    "for_detector",
    "for_supervised",
    "penalty_settings",
    "units_for_linear",
]
