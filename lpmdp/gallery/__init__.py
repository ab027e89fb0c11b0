"""Ready-made models, for learning, testing and timing."""

from lpmdp.gallery.classics import forest, gambler, garnet, inventory, maintenance, queue
from lpmdp.gallery.grids import gridworld
from lpmdp.gallery.pomdps import corridor, tiger

__all__ = ["corridor", "forest", "gambler", "garnet", "gridworld", "inventory", "maintenance", "queue", "tiger"]
