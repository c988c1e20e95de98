"""Write the tables of README.md and docs/benchmarks.md from results/, between their markers."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median, stdev

import yaml
from results import Row, read
from studies import RACES
from work import WORK

ROOT = Path(__file__).resolve().parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs" / "benchmarks.md")
SCORES = yaml.safe_load(Path(__file__).with_name("scores.yaml").read_text())
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PEERS = {
    "sb3": "SB3",
    "sbx": "SBX",
    "rltools": "RLtools",
    "rejax": "rejax",
    "pufferlib": "PufferLib",
}
Table = Iterator[list[str]]  # Its head, and then its rows.


def number(value: float, digits: int = 3) -> str:
    text = f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
    return text.replace("-", "−")


def spread(values: list[float]) -> str:
    return f"{number(median(values))} ({number(min(values))}–{number(max(values))})"


def listed(values: list[float]) -> str:
    return ", ".join(map(number, values))


def with_error(values: list[float]) -> str:
    return f"{number(fmean(values))} ± {number(stdev(values) / len(values) ** 0.5, 2)}"


def ratio(row: Row, over: str, under: str) -> float:
    return median(row[over]) / median(row[under])


def same_work() -> Table:
    yield ["Work", "Settings", "rlrun", *PEERS.values(), "Over the fastest"]
    for name, row in read("same_work").items():
        lead = min(ratio(row, "rlrun", peer) for peer in PEERS if peer in row)
        rates = (spread(row[each]) if each in row else "–" for each in ("rlrun", *PEERS))
        yield [name, WORK[name].describe(), *rates, f"{lead:.2f}×"]


def labelled(table: str, unit: str, labels: dict[str, str]) -> Table:
    yield ["", unit]
    for name, row in read(table).items():
        yield [labels[name], spread(row["values"])]


def waits() -> Table:
    labels = {
        "torch": '`python -c "import torch"`, for comparison',
        "cold": "A run of 100 steps, with an empty cache",
        "warm": "The same again",
        "another rate": "With another `algo.lr`",
        "first job": "From the command of a sweep of 300 jobs to its first step",
        "next job": "From the end of one job to the next job's first step",
    }
    return labelled("waits", "Seconds", labels)


def busy() -> Table:
    yield ["Beside three busy processes", "`threads=1`", "`threads=auto`", "Ratio"]
    labels = {"compiled": "Compiled", "uncompiled": "With `compile=false`"}
    for name, row in read("busy").items():
        yield [
            labels[name],
            spread(row["1"]),
            spread(row["auto"]),
            f"{ratio(row, 'auto', '1'):.2f}×",
        ]


def heavy() -> Table:
    labels = {
        "pong": "PPO on Pong, steps a second",
        "drq": "DrQ on 48×48 frames, updates a second",
        "recurrent": "PPO with a GRU on CartPole, steps a second",
    }
    return labelled("heavy", "Rate", labels)


def share(work: str) -> str:
    return f"{median(read('same_work')[work]['rlrun']) / read('limits')[work]['limit']:.0%}"


def limits() -> Table:
    yield ["Work", "Environment, µs a step", "Products, µs a step", "Limit", "rlrun's share"]
    for name, row in read("limits").items():
        yield [
            name,
            *(number(row[k], 2) for k in ("environment", "products", "limit")),
            share(name),
        ]


def time_to_score() -> Table:
    yield ["Task", "Score", "Evaluated every", "rlrun", "Cold", "SB3", "Ratio"]
    for row in read("time_to_score").values():
        race = [f"{row['env']}, {row['algo']}", number(row["score"]), number(row["every"])]
        seconds = [spread(row["rlrun"]), number(row["cold"]), spread(row["sb3"])]
        yield [*race, *seconds, f"{ratio(row, 'sb3', 'rlrun'):.1f}×"]


def returns(table: str) -> Table:
    yield ["Row", "Settings", "Mean", "Each seed", "Seconds a run", "Published"]
    for name, row in read(table).items():
        about = SCORES[table][name]
        scores = [number(fmean(row["returns"])), listed(row["returns"]), number(row["seconds"])]
        yield [name, f"`{about['settings']}`", *scores, str(about["published"])]


def _changed(about: Row, row: Row) -> list[str]:
    label = f"… with `{about['change']}`" if "change" in about else f"`{about['settings']}`"
    returns = [round(each, 3) + 0 for each in row["returns"]]  # Adding 0 turns −0 into 0.
    return [label, number(fmean(returns)), listed(returns), number(row["seconds"])]


def ablation() -> Table:
    yield ["Settings", "Mean", "Each seed", "Seconds a run"]
    rows = read("ablation")
    yield from (_changed(about, rows[name]) for name, about in SCORES["ablation"].items())


def sparse() -> Table:
    yield ["Settings", "Mean", "Each seed", "Seconds a run", "Published"]
    rows = read("sparse")
    for name, about in SCORES["sparse"].items():
        yield [*_changed(about, rows[name]), about.get("published", "")]


def recipes(table: str) -> Table:
    yield ["Task", "Steps", "DQN's recipe", "DQN without", "PQN's recipe", "PQN without"]
    for name, row in read(table).items():
        sides = (row[key] for key in row if key.startswith("algo="))
        cells = (f"{listed(x['returns'])} in {number(x['seconds'], 2)} s" for x in sides)
        yield [name, number(row["steps"]), *cells]


def abilities() -> Table:
    yield ["Row", "Task", "Seeds", "Result for each"]
    for name, row in read("abilities").items():
        about = SCORES["abilities"][name]
        if about.get("by_success"):
            results = [f"{rate:.0%}" for rate in row["success"]]
        else:
            results = [number(value) for value in row["returns"]]
        yield [name, about["task"], ", ".join(map(str, row["seeds"])), ", ".join(results)]


def with_seeds(table: str) -> Table:
    rows = read(table)
    columns = {"returns": "Returns", "costs": "Costs"}
    columns = {key: title for key, title in columns.items() if any(key in x for x in rows.values())}
    yield ["Row", "Settings", "Seeds", *columns.values(), "Seconds a run"]
    for name in (name for name in SCORES[table] if name in rows):
        row, settings = rows[name], f"`{SCORES[table][name]['settings']}`"
        results = (listed(row[key]) for key in columns)
        yield [name, settings, ", ".join(map(str, row["seeds"])), *results, number(row["seconds"])]


def replay() -> Table:
    yield ["Replay", "µs"]
    yield from ([name, number(row["microseconds"], 2)] for name, row in read("replay").items())


def frames() -> Table:
    yield ["Task", "kB a step", "Compressed"]
    for name, row in read("frames").items():
        yield [name, *(number(row[kind] / 1000) for kind in ("plain", "compressed"))]


def scaling() -> Table:
    rows = read("scaling")
    yield ["", *(f"{name}, {1000 * row['sleep']:g} ms a step" for name, row in rows.items())]
    yield [
        "8 actors' steps a second, over one's",
        *(f"{8 * r['1'] / r['8']:.1f}×" for r in rows.values()),
    ]
    for key, label in {
        "1": "A round's collecting alone",
        "learning": "Its learning alone",
        "lag 0": "Both, with lag 0",
        "lag 1": "Both, with lag 1",
        "empty 1": "A round of one step and no sleep",
        "empty 8": "The same, with 8 actors",
    }.items():
        yield [f"{label}, ms", *(number(1000 * row[key], 2) for row in rows.values())]


def acting() -> Table:
    rows = read("acting")
    counts = [count for count in next(iter(rows.values())) if count.isdigit()]
    yield ["Environments", *(number(int(count)) for count in counts)]
    for name, row in rows.items():
        yield [name, *(", ".join(map(number, row[count].values())) for count in counts)]


def exported() -> Table:
    yield ["Network", "C, `-O2`", "With `-march=native`", "onnxruntime", "Its call alone"]
    for name, row in read("exported").items():
        yield [name, *(spread(values) for key, values in row.items() if key != "source")]


def _walked(row: Row) -> list[str]:
    return [f"{row['error']:.3f}", str(row["falls"])]


def walking() -> Table:
    yield ["Seed", "Trainer", "Error, m/s", "Falls", "Seconds in all", "To 0.2 m/s", "At step"]
    for seed, row in read("walking").items():
        for name in ("rlrun", "rsl_rl"):
            goal = ["never" if each is None else number(each) for each in row[name]["goal"]]
            yield [seed, name, *_walked(row[name]), number(row[name]["seconds"]), *goal]
    yield ["", "Standing still", *_walked(read("walking_standing")["standing"]), "", "", ""]


def walking_in_c() -> Table:
    yield ["Seed", "Error in C, m/s", "Falls in 20", "Seconds to resume", "The same bits"]
    for seed, row in read("walking_in_c").items():
        resumed = read("walking_resumed")[seed]
        yield [seed, *_walked(row), number(resumed["seconds"]), "yes" if resumed["same"] else "no"]


def students() -> Table:
    yield ["Seed", "Teacher's error", "Falls", "Student's error", "Falls", "Ratio", "Its seconds"]
    for seed, row in read("students").items():
        teacher, student = row["teacher"], row["student"]
        over = f"{student['error'] / teacher['error']:.3f}"
        yield [seed, *_walked(teacher), *_walked(student), over, number(student["seconds"])]


def agents() -> Table:
    yield ["Task", "Seed", "Steps", "Seconds", "Result"]
    results = {
        "simple": lambda row: f"Return {row['return']:.1f}".replace("-", "−"),
        "foraging": lambda row: f"The team collects {2 * row['return']:.3f}",
        "tictactoe": lambda row: f"Loses {row['losses']} of {row['games']} possible games",
        "connect": lambda row: "Wins {depth_0:.1%}, {depth_2:.1%} and {depth_4:.0%}".format(**row),
    }
    for kind, result in results.items():
        for name, row in sorted(read("agents").items()):
            if name.startswith(kind):
                yield [*name.split(), number(row["steps"]), number(row["seconds"]), result(row)]


def agents_rate() -> Table:
    yield ["Trainer", "Steps a second", "Share of the limit", "rlrun over it"]
    (row,) = read("agents_rate").values()
    names = {"rlrun": "rlrun", "sb3": "SB3, one process", "sb3_processes": "SB3, two workers"}
    for key, name in ({"limit": "The environment alone"} | names).items():
        share, ours = (
            median(a / b for a, b in zip(row[x], row[y], strict=True))
            for x, y in ((key, "limit"), ("rlrun", key))
        )
        yield [name, spread(row[key]), f"{share:.0%}", f"{ours:.2f}×" if "sb3" in key else ""]


def evaluation() -> Table:
    yield ["Run", "Seconds", "Over the one with none"]
    (row,) = read("evaluation").values()
    for kind in [kind for kind in row if kind != "source"]:
        yield [kind.capitalize(), spread(row[kind]), f"{ratio(row, kind, 'none'):.2f}×"]


def copies() -> Table:
    yield ["Environments", "Their rows, MB", "The whole run, MB"]
    for name, row in read("copies").items():
        yield [number(int(name)), *(number(row[kind] / 1e6) for kind in ("rows", "run"))]


def lag() -> Table:
    yield ["Settings", "Mean", "Each seed"]
    for name, row in read("lag").items():
        each = ", ".join(map(number, row["returns"]))
        yield [f"`{SCORES['lag'][name]['settings']}`", number(fmean(row["returns"])), each]


def tuning() -> Table:
    yield ["Study", "Trials", "Minutes", "Defaults", "Tuned"]
    for row in read("tuning").values():
        scores = (with_error(row[side]) for side in ("defaults", "tuned"))
        yield [f"`{row['settings']}`", str(row["trials"]), number(row["seconds"] / 60), *scores]


def trials() -> Table:
    yield ["Study", "rlrun", "SB3", "Ratio", "Pruned", "Best return"]
    for name, row in read("trials").items():
        race, sides = RACES[name], (row["rlrun"], row["sb3"])
        ours, theirs = (3600 * row["trials"] / side["seconds"] for side in sides)
        found = (listed([side[key] for side in sides]) for key in ("pruned", "best"))
        about = f"{name}, {race.env}, {race.steps:,} steps"
        yield [about, number(ours), number(theirs), f"{ours / theirs:.1f}×", *found]


def on_seeds(table: str, labels: dict[str, str]) -> Table:
    yield ["", "Mean", "Each seed"]
    for name, row in read(table).items():
        yield [labels[name], number(fmean(row["returns"])), listed(row["returns"])]


def offline() -> Table:
    return on_seeds("offline", {"bc": "Cloning", "iql": "IQL", "d3rlpy": "d3rlpy's IQL"})


def demonstrations() -> Table:
    labels = {"without": "No demonstrations", "with": "`replay.demo_fraction=0.5`"}
    return on_seeds("demonstrations", labels)


def offline_rates() -> Table:
    yield ["Updates a second", "rlrun", "d3rlpy", "Ratio"]
    for name, row in read("offline_rates").items():
        lead = f"{ratio(row, 'rlrun', 'd3rlpy'):.1f}×"
        yield [name.upper(), spread(row["rlrun"]), spread(row["d3rlpy"]), lead]


def loading() -> Table:
    yield ["Steps", "Seconds", "Their arrays, MB", "Memory taken at the peak, MB"]
    for row in read("loading").values():
        sizes = (number(row[kind] / 1e6) for kind in ("size", "peak"))
        yield [number(row["steps"]), number(row["seconds"], 2), *sizes]


def headline() -> Table:
    yield ["", "Steps a second", "Over SB3", "Over the fastest peer", "Share of the limit"]
    for name, row in read("same_work").items():
        if not name.endswith("vectorized"):
            work, leads = WORK[name], {p: ratio(row, "rlrun", p) for p in PEERS if p in row}
            about = f"{work.algo.upper()} {work.hidden}, {work.env.partition('-')[0]}"
            about += f" × {work.envs:,}" * (work.envs > 1)
            rate = number(median(row["rlrun"])) + " a core" * work.by_cpu_time
            fastest = min(leads, key=leads.__getitem__)
            over_sb3 = f"{leads['sb3']:.1f}×" if "sb3" in leads else "–"
            yield [about, rate, over_sb3, f"{leads[fastest]:.1f}× {PEERS[fastest]}", share(name)]


TABLES: dict[str, Callable[[], Table]] = (
    {table: functools.partial(returns, table) for table in SCORES}
    | {table: functools.partial(with_seeds, table) for table in ("critics", "memory", "costs")}
    | {table: functools.partial(recipes, table) for table in ("screened", "held_out")}
    | {
        table.__name__: table
        for table in (
            same_work,
            limits,
            waits,
            busy,
            heavy,
            time_to_score,
            ablation,
            sparse,
            abilities,
            replay,
            frames,
            scaling,
            acting,
            evaluation,
            exported,
            walking,
            walking_in_c,
            students,
            agents,
            agents_rate,
            copies,
            lag,
            tuning,
            trials,
            offline,
            demonstrations,
            offline_rates,
            loading,
            headline,
        )
    }
)


def render(name: str) -> str:
    head, *rows = TABLES[name]()
    text = "".join(f"| {' | '.join(cells)} |\n" for cells in (head, ["---"] * len(head), *rows))
    sources = (row["source"] for row in read(name).values())
    where = dict.fromkeys(f"{each['machine']}, with rlrun {each['version']}" for each in sources)
    return f"\n{text}\n" + (f"Measured on {'; '.join(where)}.\n\n" if where else "")


def with_tables(page: Path) -> str:
    return MARKED.sub(lambda found: found[1] + render(found[2]) + found[3], page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_tables(page))
