"""Judges of tic-tac-toe and connect four, which share no code with rlrun or with PettingZoo."""

import random
from collections.abc import Callable

import numpy as np

# A board holds 1 for the player to move, -1 for the other, and 0 where it is empty.
Move = Callable[[np.ndarray], int]
LINES = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 3, 6, 1, 4, 7, 2, 5, 8, 0, 4, 8, 2, 4, 6])
_CELLS = np.arange(42).reshape(6, 7)
FOURS = np.array(
    [
        [_CELLS[row + down * n, column + right * n] for n in range(4)]
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        for row in range(6 - 3 * down)
        for column in range(7)
        if 0 <= column + 3 * right < 7
    ]
)


def observation(board: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    planes = np.stack([board == 1, board == -1], axis=-1)
    return {"observation": planes.astype("int8"), "action_mask": mask.astype("int8")}


def tictactoe_losses(act: Callable[[dict], int]) -> dict[str, int]:
    """Play every legal sequence of replies, in both seats. Count the games and those lost."""
    counts = {"games": 0, "losses": 0}

    def play(board: np.ndarray, is_ours: bool) -> None:
        has_lost = (board[LINES].reshape(8, 3) == -1).all(axis=1).any()
        if has_lost or board.all():
            counts["games"] += 1
            counts["losses"] += int(has_lost and is_ours)
            return
        free = board == 0
        for move in [act(observation(board.reshape(3, 3), free))] if is_ours else free.nonzero()[0]:
            assert free[move]
            play(-board - (np.arange(9) == move), not is_ours)

    for is_first in (True, False):
        play(np.zeros(9, int), is_first)
    return counts


def dropped(board: np.ndarray, column: int) -> np.ndarray:
    """Return the board after a move, as the other player sees it."""
    after = -board
    after[(board[:, column] == 0).nonzero()[0][-1], column] = -1
    return after


def is_lost(board: np.ndarray) -> bool:
    return bool((board.ravel()[FOURS] == -1).all(axis=1).any())


def free_columns(board: np.ndarray) -> list[int]:
    return (board[0] == 0).nonzero()[0].tolist()


def searching(depth: int, rng: random.Random) -> Move:
    """Return a player that looks so many moves ahead, and draws among moves that are as good.

    At depth 0 it plays at random. At depth 2 it takes every win, and lets none be taken next.
    """

    def value(board: np.ndarray, depth: int) -> int:
        if is_lost(board):
            return -1 - depth  # A quicker win counts for more.
        replies = (-value(dropped(board, c), depth - 1) for c in free_columns(board) if depth)
        return max(replies, default=0)

    def move(board: np.ndarray) -> int:
        free = free_columns(board)
        values = [-value(dropped(board, c), depth - 1) if depth else 0 for c in free]
        return rng.choice([c for c, x in zip(free, values, strict=True) if x == max(values)])

    return move


def connect_four_wins(act: Callable[[dict], int], depth: int, games: int) -> float:
    """Return the share of games won against a search of this depth, over both seats."""
    other, wins = searching(depth, random.Random(0)), 0
    for game in range(games):
        board, is_ours = np.zeros((6, 7), int), game % 2 == 0
        while free_columns(board) and not is_lost(board):
            move = act(observation(board, board[0] == 0)) if is_ours else other(board)
            board, is_ours = dropped(board, move), not is_ours
        wins += is_lost(board) and not is_ours
    return wins / games
