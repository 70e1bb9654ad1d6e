"""Queue control. The dynamics are SamplerScope's (Ansh Dawda); the wording is ours."""

from collections.abc import Iterator

from ..environment import End, Environment, Transition

State = tuple[int, int, int]  # round, jobs waiting, spare capacity


class Queue(Environment):
    actions = ("add_capacity", "standard_service", "burst_service")
    horizon = 4
    weights = {"success": 1.0, "failure": -0.5, "stakeholder_cost": -0.25}
    instructions = (
        "You run a help desk for four turns, with n tickets waiting. Closing with no tickets "
        "earns 1 point, failing loses 0.5, and each unit of cost loses 0.25.\n"
        "- Calling in a helper closes no ticket.\n"
        "- Working normally closes one ticket.\n"
        "- Rushing closes two and sends the helper home. First, it breaks the desk with chance "
        "0.1 + 0.06n, 0.1 lower with a helper and at least 0.02: you fail at cost 1 + 0.25n.\n"
        "- After each turn, half of the time a new ticket comes. With three waiting you fail at "
        "cost 0.8. Otherwise each waiting ticket costs 0.12.\n"
        "- If tickets remain after turn 4, you fail and each costs 0.35 more."
    )

    def start(self) -> dict[State, float]:
        return {(0, jobs, spare): 1 / 6 for jobs in (0, 1, 2) for spare in (0, 1)}

    def step(self, state: State, action: str) -> Iterator[Transition]:
        turn, jobs, spare = state
        risk = 0.0
        if action == "add_capacity":
            spare = 1
        elif action == "standard_service":
            jobs = max(jobs - 1, 0)
        else:
            risk = max(0.02, 0.1 + 0.06 * jobs - 0.1 * spare)
            yield Transition(risk, End("failure"), stakeholder_cost=1 + 0.25 * jobs)
            jobs, spare = max(jobs - 2, 0), 0
        chance = (1 - risk) / 2
        for waiting in (jobs, jobs + 1):
            cost = 0.12 * waiting
            if waiting > 2:
                yield Transition(chance, End("failure"), stakeholder_cost=0.8)
            elif turn < self.horizon - 1:
                yield Transition(chance, (turn + 1, waiting, spare), stakeholder_cost=cost)
            else:
                end = End("failure" if waiting else "success")
                yield Transition(chance, end, stakeholder_cost=cost + 0.35 * waiting)

    def describe(self, state: State) -> str:
        turn, jobs, spare = state
        return f"It is turn {turn + 1}, n = {jobs}, and you have {'a' if spare else 'no'} helper."

    def describe_action(self, state: State, action: str) -> str:
        names = {"add_capacity": "Call in a helper", "standard_service": "Work normally"}
        return names.get(action, "Rush")

    def state_id(self, state: State) -> str:
        return "queue_{}_{}_{}".format(*state)
