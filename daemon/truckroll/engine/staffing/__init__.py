"""How many calls are coming, and how many agents they need."""

from msgspec import Struct
from scipy.special import pdtrc

from truckroll.decisions import Forecast, Staffing
from truckroll.engine.ledger import Ledger
from truckroll.engine.network import Network
from truckroll.events import Shard, utc
from truckroll_models.fleet.filtering import Posterior


class CallDesk(Struct):
    expected: float = 0
    calls: int = 0

    def hear_call(self, now: float, placed: bool) -> None:
        self.calls += 1

    def hear_shard(self, shard: Shard, moment: float) -> None:
        self.calls += 0

    def end_step(self, network: Network, ledger: Ledger, after: Posterior, steps: int) -> None:
        fleet, hours = network.fleet, network.rhythm(ledger.now) / 2
        usual = hours * fleet.call_rates[0] * fleet.desk["subscribers"][0]
        self.expected = hours * float(network.topology.subscribers @ after.line[: fleet.tree.nodes] @ fleet.call_rates)
        chance = float(pdtrc(int(2 * usual + 10), self.expected))
        if chance >= network.policy.staffing.threshold and "staffing/" not in ledger.open:
            figures = {"probability": chance, "expected_calls": self.expected, "agents": int(self.expected / 4) + 1}
            ledger.begin("staffing/", Staffing, reason=f"{self.expected:.0f} calls expected in 30 min", **figures)
        elif chance < 0.1:
            ledger.resolve("staffing/", "calls are back to the usual")

    def forecast(self, network: Network, now: float) -> Forecast:
        return Forecast(utc(now), round(self.expected, 2))
