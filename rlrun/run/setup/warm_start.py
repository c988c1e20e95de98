"""The weights that a new run takes from another, by `init_from`."""

import json
from pathlib import Path

from torch import nn

from rlrun import algos
from rlrun.config.fields import Role, select
from rlrun.data.spec import PYTHON_STATE, Arrays, Spec
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.nets.features import BatchFeatures
from rlrun.nets.optimizer import Adam
from rlrun.policy.network import PolicyNetwork, check_shapes, load_arrays, to_arrays
from rlrun.run.setup.cloned_actors import adapt_weights, is_clone
from rlrun.run.setup.plan import Plan
from rlrun.state.contents import VALUES
from rlrun.state.snapshot import Snapshot
from rlrun.store import checkpoints
from rlrun.store.folder import policy_file, short_name
from rlrun.trees import to_tree


def take_weights(
    plan: Plan, algorithm: nn.Module, network: PolicyNetwork, features: BatchFeatures, source: str
) -> None:
    """Load the source's actor and normalizer, and all its networks if the algorithm is the same."""
    weights, header = storage.read(policy_file(source), "policy")
    has_state = any(Path(source).glob(f"**/{checkpoints.STATE}"))
    is_same = short_name(header["config"]["algo"]["name"]) == short_name(plan.config.algo.name)
    saved = checkpoints.newest_of(Path(source)) if has_state and is_same else None
    if saved and saved.progress.step != header["step"]:  # The run is live, or was killed.
        if saved.progress.step:
            weights, header = storage.decode(saved.policy, Path(source), "policy")
            plan.notices.append(f"init_from takes the checkpoint of step {header['step']:,}.")
        else:
            saved = None
    its_spec = _matching_policy(source, Spec.from_tree(header["spec"]), network.spec)
    weights, learned = its_spec.own(weights), its_spec.own(saved.learner) if saved else {}
    theirs, ours = header["config"]["algo"], to_tree(select(plan.config.algo, Role.SHAPING))
    differing = {key: theirs[key] for key in ours if theirs.get(key, ours[key]) != ours[key]}
    settings = "".join(f" algo.{k}={json.dumps(v).replace(' ', '')}" for k, v in differing.items())

    # No shape would show these.
    if "activation" in differing:
        raise InputError(
            f"init_from={source} was trained with algo.activation={theirs['activation']}."
        )
    for part, key in {"normalizer": "normalize", "pixels": "normalize_images"}.items():
        had_it = any(name.startswith(f"features.{part}.") for name in weights)
        if had_it and not getattr(network.features, part):
            raise InputError(f"init_from={source} was trained with obs.{key}=true.")
    had_flags = "features.normalizer.is_raw" in weights
    if "features.normalizer.mean" in weights and had_flags == plan.config.obs.normalize_flags:
        had = json.dumps(not had_flags)
        raise InputError(f"init_from={source} was trained with obs.normalize_flags={had}.")
    _check_order(source, its_spec, network.spec)

    def take(module: nn.Module, arrays: Arrays) -> None:
        # Adam's moments start afresh, and so do single numbers, such as exploration rates.
        fresh = tuple(f"{k}." for k, part in module.named_modules() if isinstance(part, Adam))
        fresh += () if its_spec.has_cost else ("limit_critic.",)
        buffers = {k for k, buffer in module.named_buffers() if not buffer.ndim}
        own = {
            name: values
            for name, values in to_arrays(module).items()
            if name.startswith("features.")
            or not (name.startswith(fresh) or name in buffers or name == PYTHON_STATE)
        }
        check_shapes(f"init_from={source} (algo={theirs['name']}{settings})", own, arrays)
        for name, values in own.items():
            values[...] = arrays[name]

    take(network, adapt_weights(weights, network, plan.notices) if is_clone(header) else weights)
    if saved and "scale_rewards" in differing:
        plan.notices.append("init_from gives the actor alone: algo.scale_rewards differs there.")
    elif saved and _critics_keys(its_spec) != _critics_keys(network.spec):
        saved = None
        plan.notices.append("init_from gives the actor alone: its critics saw other keys.")
    elif saved:
        take(algorithm, storage.under_prefix("algorithm", learned))
        if features.critic:
            load_arrays(features.critic, storage.under_prefix("critic_features", learned))
    else:
        why = (
            "it has no checkpoint of that step"
            if has_state and is_same
            else "it is no run of this algorithm"
        )
        plan.notices.append(f"init_from gives the actor alone: {why}.")
    if plan.config.algo.has_users_code:
        twin = algos.build(
            plan.config.algo, its_spec if saved else network.spec, header["config"]["seed"]
        )
        if saved:
            load_arrays(twin, storage.under_prefix("algorithm", learned))
        elif is_same:
            load_arrays(PolicyNetwork(plan.config, network.spec, twin.actor), weights)
        _take_unregistered(*((algorithm, twin) if saved else (network.actor, twin.actor)))
    if inherit := getattr(algorithm, "inherit", None):
        inherit()


def _matching_policy(source: str, theirs: Spec, ours: Spec) -> Spec:
    """Return the source's only policy, or else the one that played all of our policy's agents."""
    for policy in theirs.each_policy:
        if len(theirs.policies) < 2 or (ours.agents and {*ours.agents} <= {*policy.agents}):
            return policy
    wanted = ", ".join(ours.agents) or "this run's one agent"
    raise InputError(f"init_from={source} has several policies, and none of them played {wanted}.")


def _take_unregistered(ours: nn.Module, theirs: nn.Module) -> None:
    """Take the tensors and arrays that are plain attributes, as random features often are."""
    own = Snapshot(ours)
    registered = {own.name_of(each) for each in ours.state_dict(keep_vars=True).values()}
    there, here = Snapshot(theirs).everything(), own.everything()
    own.write(
        {
            (name, key): there[name, key]
            for name, key in here.keys() & there.keys()
            if key == VALUES and name not in registered
            if here[name, key].shape == there[name, key].shape != ()
        }
    )


def _critics_keys(spec: Spec) -> list[str]:
    return [leaf.name for leaf in spec.critic.seen()] if spec.has_own_critic else []


def _check_order(source: str, *specs: Spec) -> None:
    """Refuse other keys, or keys in another order, since networks take parts by place."""
    seen = [[leaf.key for leaf in spec.seen()] for spec in specs]
    if set(seen[0]) != set(seen[1]) and {leaf.key for leaf in specs[1].leaves}.issuperset(seen[0]):
        raise InputError(f"init_from={source} was trained with obs.actor=[{','.join(seen[0])}].")
    theirs, ours = (
        [leaf.name for leaf in spec.seen()] + [piece.name for piece in spec.action.pieces]
        for spec in specs
    )
    if theirs != ours and sorted(theirs) == sorted(ours):
        raise InputError(
            f"init_from={source} has its spaces' keys in another order: {', '.join(theirs)}."
        )
