"""Asks the peers what they are doing, for a stall report or the error of a timeout. Their readers answer."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ..account import sites, stalls, wording
from ..polling import GRACE, wait_while
from ..transport.notes import Notes
from . import wait_graph, waits
from .wait_graph import Report

SILENT = "does not answer: it is stopped, or something holds its GIL"


class Answer(NamedTuple):
    whereabouts: str
    waiting: Report | None


class Inquiry:
    def __init__(self, rank: int, notes: Notes, gone: Collection[int]) -> None:
        self._rank, self._notes, self._gone = rank, notes, gone
        self._serials = itertools.count()
        self._answers: dict[int, dict[int, Answer]] = {}  # By the question's serial, and by peer.
        self._claiming = threading.Lock()  # Held from the look at the waits until the question about them is sent.
        notes.listeners |= {"question": self._on_question, "answer": self._on_answer}

    def ask(self, peers: Collection[int]) -> dict[int, Answer]:
        with self._question() as serial:
            self._notes.tell(peers, "question", [serial, False])
            return self._await_answers(serial, peers)

    @contextlib.contextmanager
    def _question(self) -> Iterator[int]:
        self._answers[serial := next(self._serials)] = {}
        try:
            yield serial
        finally:
            del self._answers[serial]

    def _await_answers(self, serial: int, peers: Collection[int]) -> dict[int, Answer]:
        answers = self._answers[serial]
        wait_while(lambda: any(peer not in answers and peer not in self._gone for peer in peers), GRACE)
        return {peer: answers.get(peer, Answer(SILENT, None)) for peer in peers if peer not in self._gone}

    def _on_question(self, peer: int, question: Any) -> None:
        serial, about_stall = question
        if about_stall:
            with self._claiming:
                _assign_reporter(peer)
        report = _own_waits()
        self._notes.tell([peer], "answer", [serial, wording.stack(sites.stack()), report and report.encode().decode()])

    def _on_answer(self, peer: int, answer: Any) -> None:
        serial, whereabouts, report = answer
        self._answers.get(serial, {})[peer] = Answer(whereabouts, Report.decode(report) if report else None)

    def stall(self) -> str | None:
        """The report on a wait of this rank's that has just become a stall, unless another rank makes it.

        A question marks its receiver's waits as reported. If two ranks ask at once, each gets the other's question
        before the other's answer, so both know that the lower one is to report.
        """
        before, peers = time.monotonic() - stalls.patience(), list(self._notes.wires)
        with self._question() as serial:
            with self._claiming:
                unreported = [wait for wait in waits.lasting() if wait.since <= before and wait.reporter is None]
                if not (due := list(filter(self._knows_peers, unreported))):
                    return None
                _assign_reporter(self._rank)
                self._notes.tell(peers, "question", [serial, True])
            answers = self._await_answers(serial, peers)
        if all(wait.reporter != self._rank for wait in due) or not (own := _own_waits()):
            return None
        waiting = {self._rank: own} | {peer: answer.waiting for peer, answer in answers.items() if answer.waiting}
        awaited = {peer for report in waiting.values() for need in report.needs for peer in need.peers}
        absent = awaited.intersection(answers).difference(waiting) or awaited.intersection(answers)
        return stalls.explain(waiting, {peer: answers[peer].whereabouts for peer in absent})

    def _knows_peers(self, wait: waits.Wait) -> bool:
        """Checked groups in a plain world each have their own connections."""
        return bool((need := wait.awaited.need()) and need.peers and self._notes.wires.keys() >= set(need.peers))


def _assign_reporter(rank: int) -> None:
    for wait in waits.lasting():
        wait.reporter = rank if wait.reporter is None else min(rank, wait.reporter)


def _own_waits() -> Report | None:
    """The oldest wait of each thread. In a backward pass, the others are only the buckets that follow."""
    oldest = {wait.thread: wait for wait in reversed(waits.lasting()) if wait.has_peers()}
    needs = [(need, wait) for wait in oldest.values() if (need := wait.awaited.need())]
    return wait_graph.Report([need for need, _ in needs], [wait.line for _, wait in needs], {}) if needs else None
