"""How often a call is repeated, and when a slow one is timed on a part of its queries."""

import tracemalloc
from time import perf_counter

from numba.core.event import install_recorder

ROUNDS = 3
LEAST_SECONDS = 0.05  # Quick calls are repeated for this long,
RACE_SECONDS = 0.25  # or a batch of searches for this long, to outlast a burst of noise,
MOST_SECONDS = 2.0  # and no round starts after this long.
PART_SECONDS = 0.7  # A part of the queries takes at least this long.


def once(call):
    """Seconds and result of `call`, run again if it had to compile or load kernels."""
    for _ in range(2):
        with install_recorder("numba:compiler_lock") as compiler:
            start = perf_counter()
            result = call()
            seconds = perf_counter() - start
        if not compiler.buffer:
            break
    return seconds, result


def figures(rounds, share=1.0):
    """The figures of (fit, query) timings whose queries were a `share` of the whole job."""
    rounds = [(fit, query / share) for fit, query in rounds]
    fit, query = min(rounds, key=sum)
    totals = [sum(times) for times in rounds]
    return {"seconds": fit + query, "fit": fit, "query": query, "share": share, "rounds": totals}


def measure(fit, query, least_seconds=LEAST_SECONDS):
    """The figures and the answer of `query(fit())`."""

    def both():
        start = perf_counter()
        model = fit()
        return perf_counter() - start, query(model), model  # Freeing the model is not timed.

    rounds, spent = [], 0.0
    while spent < MOST_SECONDS and (len(rounds) < ROUNDS or spent < least_seconds):
        seconds, (fitting, answer, _) = once(both)
        rounds.append((fitting, seconds - fitting))
        spent += seconds
    return figures(rounds), answer


def measure_call(call):
    """`measure` of a job that has one step."""
    result, answer = measure(lambda: None, lambda _: call())
    return figures([(seconds, 0) for seconds in result["rounds"]]), answer


def measure_batch(fit, query, Q, patience):
    """`measure` of `query(fit(), Q)`, or of a part of Q if all would outlast `patience` seconds."""
    if patience is not None:
        fitting, model = once(fit)
        query(model, Q[:1])
        count = 16
        while count < len(Q):
            seconds, answer = once(lambda part=Q[:count]: query(model, part))
            share = count / len(Q)
            if seconds / share <= patience:
                break
            if seconds > PART_SECONDS:
                return figures([(fitting, seconds)], share), answer
            count = int(count * min(8, 1.4 * PART_SECONDS / seconds))
    return measure(fit, lambda model: query(model, Q), RACE_SECONDS)


def measure_memory(fit, query):
    """`measure` in one round, with the megabytes that the model holds and that each step needs.

    Kernels cannot allocate, so tracemalloc sees all of fastknn's arrays.
    """

    def traced():
        tracemalloc.start()
        try:
            start = perf_counter()
            model = fit()
            middle = perf_counter()
            query(model)  # This may build a filter, which the model then keeps.
            end = perf_counter()
            held, peak = tracemalloc.get_traced_memory()
            tracemalloc.reset_peak()
            answer = query(model)
            after, most = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        memory = {"held": held / 1e6, "peak MB": peak / 1e6, "scratch": (most - after) / 1e6}
        return figures([(middle - start, end - middle)]) | memory, answer

    return once(traced)[1]
