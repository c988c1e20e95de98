"""Following a run's folder, and passing what is new to a tracker."""

import json
from contextlib import suppress
from pathlib import Path

from rlrun.formats import storage
from rlrun.reporting.sinks import SINKS, Ending, EpisodeMeans, Points
from rlrun.store.folder import RunFolder
from rlrun.store.names import METRICS
from rlrun.system.heartbeat import Heartbeat
from rlrun.trees import Tree


class Tracker:
    """Passes a run's new rows and GIFs to one tracker.

    trackers/NAME.json says which of the tracker's runs this is, and up to which step it has each
    key. What a resume does again is not sent again, unless it went back to an older checkpoint, or
    the tracker was killed while it may still have held those rows in its queue.
    """

    def __init__(
        self, heartbeat: Heartbeat, name: str, folder: RunFolder, settings: Tree, first_step: int
    ) -> None:
        self._folder, self._file, self._offset = folder, _file_of(folder, name), 0
        self._known = known = _read(self._file)
        self._rewinds, sent = len(list(folder.path.glob("superseded/*"))), known.get("sent", {})
        is_rewound = known.get("rewinds") != self._rewinds
        self._sent = {k: min(step, first_step) if is_rewound else step for k, step in sent.items()}
        self._earlier = dict(self._sent)  # As earlier launches left it.
        self._sink = SINKS[name](folder, settings, known)
        self._means = EpisodeMeans()
        self._remember()

    def catch_up(self) -> None:
        with (self._folder.path / METRICS).open("rb") as file:
            file.seek(self._offset)
            *lines, rest = file.read().split(b"\n")
            self._offset = file.tell() - len(rest)
        rows = [*map(json.loads, lines)]
        points = self._unsent([(int(row["step"]), self._means.point(row)) for row in rows])
        self._sink.write(rows, points)
        self._sent |= {key: step for step, values in points for key in values}
        gifs = {
            int(p.stem.rpartition("_")[2]): p
            for p in self._folder.path.glob("gifs/[!.]*_[0-9]*.gif")
        }
        for step in sorted(step for step in gifs if step > self._sent.get("gifs/", -1)):
            self._sink.show(gifs[step].resolve(), step)
            self._sent["gifs/"] = step
        self._remember()

    def finish(self, ending: Ending) -> None:
        self.catch_up()
        self._sink.finish(ending)
        self._earlier = self._sent
        self._remember(finished_at=self._offset if ending == "finished" else None)

    def _unsent(self, points: Points) -> Points:
        new = (
            (step, {k: value for k, value in values.items() if step > self._earlier.get(k, -1)})
            for step, values in points
        )
        return [(step, values) for step, values in new if values]

    def _remember(self, finished_at: int | None = None) -> None:
        self._file.parent.mkdir(exist_ok=True)
        safe = self._earlier if self._sink.queues else self._sent
        known = self._known | {"rewinds": self._rewinds, "sent": safe}
        storage.write_bytes(self._file, json.dumps(known | {"finished_at": finished_at}).encode())


def has_everything(folder: RunFolder, name: str) -> bool:
    with suppress(OSError, ValueError):
        size = (folder.path / METRICS).stat().st_size
        return bool(_read(_file_of(folder, name)).get("finished_at") == size)
    return False


def _file_of(folder: RunFolder, name: str) -> Path:
    return folder.path / "trackers" / f"{name}.json"


def _read(file: Path) -> Tree:
    return json.loads(file.read_bytes()) if file.is_file() else {}
