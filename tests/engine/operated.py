"""An operator's commands on the simulated cluster, and the shell that stores their answers."""

from itertools import count

from corral.engine import events
from corral.model.controls import Control, Verb


class Operated:
    """A mixin for a `Harness`."""

    orders = ()
    stores_answers = True
    _ids = count()

    def order(self, verb, name, **fields):
        """Store an order about an application of namespace `team`, or about a queue."""
        where = {} if verb in ("pause", "resume") else {"namespace": "team"}
        fields = {"who": "olga", "reason": "a test", "time": self.now, **where, **fields}
        order = Control(id=f"order-{next(self._ids)}", verb=Verb(verb), name=name, **fields)
        self._store((*self.orders, order))
        return order.id

    def command(self, verb, name, **fields):
        """Return the answer, with `refused: ` before a refusal."""
        order_id = self.order(verb, name, **fields)
        if not self.settle().stored(order_id).answer:
            self.wait(2)
        order = self.stored(order_id)
        return "refused: " * order.refused + order.answer

    def stored(self, order_id):
        return next(each for each in self.orders if each.id == order_id)

    def step(self):
        super().step()
        revised = self.view.revised_controls(self.orders)
        if self.stores_answers and revised not in (None, self.orders):
            self._store(revised)

    def _store(self, orders):
        self.orders = orders
        self.cluster.put(Control, events.ControlsChanged(orders))
