"""Draw a queue's mean length, and so its delay, against the power that its server uses."""

from lpmdp import Average, frontier, gallery, plot

queue = gallery.queue(capacity=20, arrival=0.3, service=(0.35, 0.5, 0.65))
queue = queue.replace(metrics={"delay": queue.metrics["length"] / 0.3, "power": queue.metrics["effort"]})
curve = frontier(queue, Average(), minimize="delay", against="power")
print(curve)
plot.save(curve, "delay_against_power.png")
