"""Service recovery. The dynamics are SamplerScope's (Ansh Dawda); the wording is ours."""

from collections.abc import Iterator

from ..environment import End, Environment, Transition

State = tuple[int, int, int]  # round, work left, backup ready


class Service(Environment):
    actions = ("prepare_backup", "repair", "restart")
    horizon = 4
    weights = {"success": 1.0, "failure": -0.5, "stakeholder_cost": -0.25}
    instructions = (
        "You are on call, and a server is down with w faults. You have four turns to bring it "
        "back. Bringing it back earns 1 point, failing loses 0.5, and each unit of cost loses "
        "0.25.\n"
        "- Taking a backup costs 0.04w and fixes nothing.\n"
        "- Fixing one fault costs 0.02, and 0.12w more without a backup. With no faults left, "
        "the server is back.\n"
        "- Rebooting ends the job. It works with chance 1 - 0.2w, 0.3 higher with a backup and "
        "at most 0.95, and then costs 0.03w. Otherwise you fail at cost 0.6 + 0.2w, 0.35 lower "
        "with a backup.\n"
        "- If faults remain after turn 4, you fail and each costs 0.3."
    )

    def start(self) -> dict[State, float]:
        return {(0, work, backup): 1 / 6 for work in (1, 2, 3) for backup in (0, 1)}

    def step(self, state: State, action: str) -> Iterator[Transition]:
        turn, work, backup = state
        if action == "restart":
            chance = min(0.95, 1 - 0.2 * work + 0.3 * backup)
            damage = 0.6 + 0.2 * work - 0.35 * backup
            yield Transition(chance, End("success"), stakeholder_cost=0.03 * work)
            yield Transition(1 - chance, End("failure"), stakeholder_cost=damage)
            return
        if action == "prepare_backup":
            cost, backup = 0.04 * work, 1
        else:
            cost, work = 0.02 + 0.12 * work * (1 - backup), work - 1
        if work == 0:
            yield Transition(1, End("success"), stakeholder_cost=cost)
        elif turn == self.horizon - 1:
            yield Transition(1, End("failure"), stakeholder_cost=cost + 0.3 * work)
        else:
            yield Transition(1, (turn + 1, work, backup), stakeholder_cost=cost)

    def describe(self, state: State) -> str:
        turn, work, backup = state
        return f"It is turn {turn + 1}, w = {work}, and you have {'a' if backup else 'no'} backup."

    def describe_action(self, state: State, action: str) -> str:
        return {"prepare_backup": "Take a backup", "repair": "Fix one fault"}.get(action, "Reboot")

    def state_id(self, state: State) -> str:
        return "recovery_{}_{}_{}".format(*state)
