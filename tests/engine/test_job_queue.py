"""How the queue shares out threads, on simulated machines whose clock the test moves."""

import random

import pytest

from cuwheel._engine.job_queue import Job, JobQueue
from cuwheel._engine.jobs import Budget

HEAVY = Job(seconds=4, parts=6)
GB = 2**30
SIXTEEN_CORES, TWO_CORES = Budget(16, 24, 64 * GB), Budget(2, 3, 8 * GB)


class Simulation:
    """Runs jobs to their end. Threads beyond the cores slow all of them down alike."""

    def __init__(self, budget, jobs, real_seconds=None, memory=None):
        memory = memory or [GB] * len(jobs)
        queue, left = JobQueue(budget, memory.__getitem__), {}
        self.threads, self.starts = {}, {}
        self.now = self.most_threads = self.most_jobs = self.most_memory = 0
        for name, job in enumerate(jobs):
            queue.add(name, job)
        while True:
            while started := queue.start_next(self.now):
                name, threads = started
                self.threads[name], self.starts[name] = threads, self.now
                seconds = real_seconds[name] if real_seconds else jobs[name].seconds
                left[name] = seconds * jobs[name].rounds(threads)
            if not left:
                break
            busy = sum(self.threads[name] for name in left)
            self.most_threads = max(self.most_threads, busy)
            self.most_jobs = max(self.most_jobs, len(left))
            held = sum(self.threads[name] * memory[name] for name in left)
            self.most_memory = max(self.most_memory, held)
            first = min(left, key=left.get)
            done = left.pop(first)
            self.now += done * max(1, busy / budget.steps)
            left = {name: seconds - done for name, seconds in left.items()}
            queue.end(first, self.now)
        assert len(self.threads) == len(jobs)


def test_three_files_of_six_archs_on_sixteen_cores_take_one_round_beside_the_module():
    """With no more threads than cores, one file would need a second round: 14 s."""
    run = Simulation(SIXTEEN_CORES, [HEAVY] * 3 + [Job(2)], real_seconds=[7, 7, 7, 2])
    assert run.threads == {0: 6, 1: 6, 2: 6, 3: 1}
    assert set(run.starts.values()) == {0}
    assert run.now == pytest.approx(8)


def test_one_file_takes_both_of_two_cores_and_the_module_runs_beside_it():
    run = Simulation(TWO_CORES, [Job(2), HEAVY])
    assert run.threads == {0: 1, 1: 2}
    assert run.starts == {0: 0, 1: 0}


def test_a_file_far_longer_than_guessed_does_not_end_on_one_core():
    """As a module's kernels are, beside the host halves for three more PyTorch releases."""
    run = Simulation(TWO_CORES, [Job(4, parts=9)] + [Job(4)] * 7, real_seconds=[100] + [40] * 7)
    assert run.threads[0] == 2


def test_many_files_get_one_thread_each_and_the_last_gets_what_is_left():
    assert list(Simulation(TWO_CORES, [HEAVY] * 5).threads.values()) == [1, 1, 1, 1, 2]


def test_a_file_that_is_known_to_be_long_gets_threads_among_many_short_ones():
    run = Simulation(SIXTEEN_CORES, [Job(1, parts=6)] * 40 + [Job(30, parts=6)])
    assert run.threads[40] == 6
    assert run.starts[40] == 0
    assert run.threads[0] == 1


@pytest.mark.parametrize("files", range(1, 41))
def test_any_number_of_files_ends_near_the_best_that_sixteen_cores_allow(files):
    best = max(HEAVY.seconds, files * HEAVY.work / 16)
    assert Simulation(SIXTEEN_CORES, [HEAVY] * files).now <= 1.34 * best


def test_a_users_number_of_threads_stands_and_counts_against_the_budget():
    run = Simulation(Budget(8, 8, 64 * GB), [HEAVY._replace(threads=4)] * 3)
    assert list(run.threads.values()) == [4, 4, 4]
    assert run.most_jobs == 2
    run = Simulation(TWO_CORES, [HEAVY._replace(threads=64)] * 2)
    assert list(run.threads.values()) == [6, 6]
    assert run.most_jobs == 1
    assert Simulation(SIXTEEN_CORES, [HEAVY._replace(threads=1)]).threads == {0: 1}


def test_threads_of_five_gigabytes_fill_the_memory_and_not_the_cores():
    run = Simulation(SIXTEEN_CORES, [HEAVY] * 30, memory=[5 * GB] * 30)
    assert run.most_threads == 12
    assert Simulation(TWO_CORES, [HEAVY], memory=[5 * GB]).threads == {0: 1}


def test_a_job_that_needs_more_than_all_the_memory_runs_alone():
    run = Simulation(TWO_CORES, [HEAVY, Job(1), Job(1)], memory=[9 * GB, GB, GB])
    assert run.threads[0] == 1
    assert run.most_memory == 9 * GB


@pytest.mark.parametrize(
    "budget", [Budget(1, 1, 8 * GB), Budget(4, 4, 16 * GB), TWO_CORES, SIXTEEN_CORES]
)
def test_the_budget_holds_however_wrong_the_guesses_are(budget):
    for seed in range(50):
        chance = random.Random(seed)
        count = chance.randint(1, 40)
        jobs = [Job(chance.uniform(0.1, 30), chance.choice([1, 2, 6, 11])) for _ in range(count)]
        memory = [chance.choice([1, 1, 3, 8]) * GB for _ in jobs]
        run = Simulation(budget, jobs, [chance.uniform(0.1, 30) for _ in jobs], memory)
        assert run.most_memory <= budget.memory
        assert run.most_threads <= budget.threads
        assert run.most_jobs <= budget.steps
