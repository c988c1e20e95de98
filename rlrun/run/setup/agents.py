"""Settling which agents share a policy, what their critics see, and whether it is self-play."""

import re
from dataclasses import replace

from rlrun.config.schema import AgentsConfig, Config, EvalConfig, OnPolicyConfig, SelfPlayConfig
from rlrun.data.agents import CENTRAL, IDENTITY, TURNS
from rlrun.data.columns import ACTOR, CRITIC, PERCEIVED, Leaf
from rlrun.data.spec import Spec
from rlrun.data.views import View
from rlrun.envs.checks.agents import Lineup, have_equal_spaces
from rlrun.errors import InputError, suggest
from rlrun.run.setup.views import with_groups


def check_one_agent(config: Config) -> None:
    """Refuse the settings for several agents in a run that has one."""
    for key, default in {"agents": AgentsConfig(), "self_play": SelfPlayConfig()}.items():
        if getattr(config, key) != default:
            raise InputError(
                f"The settings in {key} are for a PettingZoo environment, and {config.env} has one "
                "agent. Remove them."
            )


def with_policies(
    config: Config, lineup: Lineup, view: View, notices: list[str]
) -> tuple[Config, Spec]:
    """Settle each `auto`, and join the agents into policies."""
    if view.columns or getattr(view, "mirrored", False) or getattr(view, "teacher", None):
        raise InputError(
            f"The view of {config.algo.name} asks for columns, a mirror or a teacher. Those are "
            f"for one agent, and {config.env} has several."
        )
    found = lineup.spec
    teams = _given_teams(config, found) if config.agents.policies else _teams_by_spaces(found)
    config = _with_self_play_settled(config, lineup.is_game and len(teams) == 1, teams, notices)
    if lineup.has_constant_sum and not config.self_play.enabled:
        notices += _advice_on_scores(config, teams)
    config, central = _with_critic_settled(config, found, view)
    if (identify := config.agents.identify) == "auto":
        identify = not config.self_play.enabled
    policies, said = [], list[str]()
    for number, (name, agents) in enumerate(teams.items()):
        try:
            own = with_groups(found.policy_of(agents[0]), config.obs, view, said)
        except InputError as error:
            raise InputError(f"For the policy {name}, {error}") from None
        added = [replace(x, name=CENTRAL + x.name, path=None, groups=(CRITIC,)) for x in central]
        if identify and len(agents) > 1:
            added.insert(0, Leaf(IDENTITY, "categorical", (), "int64", None, (len(agents),), (0,)))
        leaves = (*own.leaves, *added)
        policies.append(replace(own, leaves=leaves, agents=agents, name=name, number=number))
        notices.append(f"The policy {name} plays {', '.join(agents)}.")
    notices += dict.fromkeys(said)
    leaves = tuple(leaf for leaf in found.leaves if ACTOR in leaf.groups or leaf in central)
    config = replace(config, agents=replace(config.agents, identify=identify))
    return config, replace(found, leaves=leaves, policies=tuple(policies))


def _advice_on_scores(config: Config, teams: dict[str, tuple[str, ...]]) -> list[str]:
    if config.eval.metric != EvalConfig().metric or not config.eval.enabled:
        return []
    first = next(iter(teams.values()))[0]
    other_way = ", or set self_play.enabled=true" if _suit_self_play(teams) else ""
    return [
        "In random play one agent won what the others lost, so eval/return, which is their mean, "
        f"will show no progress. Go by eval.metric=eval/agents/{first}/return{other_way}."
    ]


def _suit_self_play(teams: dict[str, tuple[str, ...]]) -> bool:
    return [*map(len, teams.values())] == [2]


def _teams_by_spaces(found: Spec) -> dict[str, tuple[str, ...]]:
    groups: list[list[Spec]] = []
    for agent in found.policies:
        if not (group := next((x for x in groups if have_equal_spaces(x[0], agent)), None)):
            groups.append(group := [])
        group.append(agent)
    teams = [tuple(each.agents[0] for each in group) for group in groups]
    # A team of adversary_0 and adversary_1 is called adversary, if that tells it from the others.
    stems = [{re.sub(r"[\W_]*\d*$", "", agent) for agent in team} for team in teams]
    names = [stem.pop() if len(stem) == 1 else "" for stem in stems]
    is_clear = len(set(names)) == len(names) and all(map(_is_name, names))
    return {name if is_clear else f"policy_{n}": teams[n] for n, name in enumerate(names)}


def _given_teams(config: Config, found: Spec) -> dict[str, tuple[str, ...]]:
    teams = {name: tuple(map(str, agents)) for name, agents in config.agents.policies.items()}
    listed = [agent for agents in teams.values() for agent in agents]
    for agent in listed:
        if agent not in found.agents:
            advice = suggest(agent, found.agents)
            raise InputError(f"agents.policies names {agent}, which is no agent here. {advice}")
    for agent in found.agents:
        if (count := listed.count(agent)) != 1:
            raise InputError(
                f"agents.policies must name each agent once, and names {agent} {count} times."
            )
    for name, agents in teams.items():
        if not (agents and _is_name(name)):
            raise InputError(
                f"agents.policies.{name} needs at least one agent, and a name of letters, digits "
                "and dashes."
            )
        first, *others = map(found.policy_of, agents)
        for other in others:
            if not have_equal_spaces(first, other):
                difference = first.differences(replace(other, agents=first.agents))
                raise InputError(
                    f"{agents[0]} and {other.agents[0]} cannot share the policy {name}, since "
                    f"their spaces differ: {difference}."
                )
    # In the environment's order, since a stored mapping does not keep its own.
    ordered = {k: tuple(sorted(agents, key=found.agents.index)) for k, agents in teams.items()}
    return dict(sorted(ordered.items(), key=lambda team: found.agents.index(team[1][0])))


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+", text))


def _with_self_play_settled(
    config: Config, by_default: bool, teams: dict[str, tuple[str, ...]], notices: list[str]
) -> Config:
    settings, envs = config.self_play, config.actors.count * config.actors.envs
    is_on = by_default if settings.enabled == "auto" else settings.enabled
    is_asked_for = settings.enabled is not False and settings != SelfPlayConfig()
    if is_asked_for and not _suit_self_play(teams):
        raise InputError(
            "Self-play is for two agents that share one policy, and here the policies play "
            f"{' and '.join(str(list(agents)) for agents in teams.values())}. Remove the settings "
            "in self_play."
        )
    if is_asked_for and not is_on:
        raise InputError(
            f"{config.env} is no turn-based game of two opponents, so the settings in self_play "
            "would have no effect. Remove them, or set self_play.enabled=true."
        )
    if is_on and settings.share and envs == 1:
        raise InputError(
            "Self-play against a pool needs two environments, so that both seats are learned. "
            "Raise actors.envs, or set self_play.share=0 to play the newest policy alone."
        )
    if is_on:
        notices.append("This is self-play, and evaluations play against random legal moves.")
    return replace(config, self_play=replace(settings, enabled=is_on))


def _with_critic_settled(config: Config, found: Spec, view: View) -> tuple[Config, list[Leaf]]:
    """Also return the joint leaves that every critic sees."""
    perceived = [leaf for leaf in found.of_kind(*PERCEIVED) if leaf.name != TURNS]
    sources = {
        "state": [leaf for leaf in perceived if ACTOR not in leaf.groups],
        "observations": [leaf for leaf in perceived if ACTOR in leaf.groups],
        "own": [],
    }
    if (choice := config.agents.critic) == "auto":
        is_central = view.critic and isinstance(config.algo, OnPolicyConfig)
        is_central &= len(found.agents) > 1 and not config.self_play.enabled
        choice = "own" if not is_central else "state" if sources["state"] else "observations"
    if choice != "own" and not view.critic:
        raise InputError(
            f"agents.critic={choice} is for algorithms with a critic of their own, such as ppo, "
            f"sac and td3. {config.algo.name} has none, so remove it."
        )
    if choice == "state" and not sources["state"]:
        raise InputError(
            f"agents.critic=state needs a state() that works at every step, and {config.env} has "
            "none. Use agents.critic=observations."
        )
    return replace(config, agents=replace(config.agents, critic=choice)), sources[choice]
