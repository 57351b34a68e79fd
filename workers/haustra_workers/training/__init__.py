"""Training depth networks: one loop (`loop.train`), and a small recipe for each network."""

from haustra_workers.training.densenet import DenseNetRecipe
from haustra_workers.training.pix2pix import Pix2pixRecipe
from haustra_workers.training.recipe import Recipe


def recipe_for(network: str) -> type[Recipe]:
    """The recipe of "haustra", "pix2pix" or "densenet"."""
    if network == "haustra":
        # It loads transformers, which the others do without.
        from haustra_workers.training.dinov2 import Dinov2Recipe

        return Dinov2Recipe
    recipes: dict[str, type[Recipe]] = {"pix2pix": Pix2pixRecipe, "densenet": DenseNetRecipe}
    return recipes[network]
