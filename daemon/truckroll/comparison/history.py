"""One run of the engine over a history, with the rules beside it."""

from collections.abc import Iterable, Mapping, Sequence

from truckroll.comparison.rule import Rule
from truckroll.decisions import Decision, Dispatch, Forecast, Outage
from truckroll.engine import Engine
from truckroll.events import Event, Outcome, seconds
from truckroll_models.fleet.detectors.base import Step


class History:
    """`waits` gives each rule's `for:` in seconds, by the rule's name."""

    def __init__(self, engine: Engine, waits: Mapping[str, float]) -> None:
        self.engine, self.rules = engine, {name: Rule(wait) for name, wait in waits.items()}
        self.dispatches: list[Dispatch] = []
        self.outages: dict[str, Outage] = {}  # by id
        self.outcomes: set[tuple[str, float, str]] = set()  # the node, time and result of each crew's report
        engine.on_step = self._on_step

    def read(self, batches: Iterable[Sequence[Event]]) -> None:
        engine, report, rejected = self.engine, self.engine.on_reject, set[int]()

        def on_reject(event: Event, reason: str) -> None:
            rejected.add(id(event))
            if report:
                report(event, reason)

        engine.on_reject = on_reject
        for batch in batches:
            rejected.clear()
            self._keep(engine.feed(batch))
            outcomes = (event for event in batch if isinstance(event, Outcome) and id(event) not in rejected)
            self.outcomes.update((it.node, seconds(it.time or engine.now or 0), it.result) for it in outcomes)
        self._keep(engine.finish(), and_open=True)

    def _keep(self, decisions: Iterable[Decision | Forecast], and_open: bool = False) -> None:
        self.dispatches += (decision for decision in decisions if isinstance(decision, Dispatch))
        self.outages |= {record.id: record for record in self.engine.take_outages(and_open)}

    def _on_step(self, step: Step) -> None:
        for rule in self.rules.values():
            rule.review(self.engine.network, step)
