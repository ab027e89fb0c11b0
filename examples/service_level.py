"""Stock a shop for six weeks, with at most a 5% chance of running out in any one of them."""

from lpmdp import Horizon, each_period, gallery, solve

shop = gallery.inventory(capacity=12, demand=4.0)
print(solve(shop, Horizon(6), limits={"service": each_period("stockout") <= 0.05}))
