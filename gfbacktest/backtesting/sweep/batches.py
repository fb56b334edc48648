"""Dividing a grid's variants into batches for this process, local workers or a cluster."""

import time
from dataclasses import replace
from functools import partial
from itertools import pairwise

from gfbacktest.audit.cache import AuditFindings
from gfbacktest.backtesting.sweep.variants import SweepStatistics, VariantSimulator
from gfbacktest.introspection.hashing import traverse_object_graph
from gfbacktest.introspection.user_code import UserCode
from gfbacktest.parallel.executor import Batch, ComputeOptions, run_batches
from gfbacktest.progress import Progress, ProgressCounter

MAX_BATCH_COUNT = 200
MIN_BATCH_SIZE = 8  # each batch is sent with all the data
MIN_BATCH_CELLS = 640_000  # so that a batch outweighs its overhead
MIN_PARALLEL_SECONDS = 4  # workers take about half of that to start
MAX_SENT_FIELD_CELLS = 50_000_000  # each worker gets every imported field, read or not
WORKER_MODULES = ("gfbacktest.portfolio.kernel", "gfbacktest.analysis.correlation")

type BatchResult = tuple[SweepStatistics, AuditFindings]


def simulate_grid(
    simulator: VariantSimulator,
    compute: ComputeOptions,
    progress: Progress | None,
    is_audit_cached: bool,
) -> BatchResult:
    """Simulate every variant. The result does not depend on where each one runs."""
    strategy, count = simulator.window.strategy, simulator.window.strategy.variant_count
    size_by_cells = min(MIN_BATCH_CELLS // simulator.window.is_live.size, 100)
    size = max(count // MAX_BATCH_COUNT, size_by_cells, MIN_BATCH_SIZE)
    # The first batch is short: it reveals a broken function early, and times the rest.
    edges = sorted({0, min(size // 8 + 1, count), *range(size, count, size), count})
    first, *rest = (range(start, stop) for start, stop in pairwise(edges))
    counter, results = ProgressCounter(progress, count, "variants"), {}

    def store_result(variants: range, result: BatchResult) -> None:
        results[variants.start] = result
        counter.advance(len(variants))

    start_time = time.perf_counter()
    store_result(first, simulator.simulate_batch(is_audit_cached, first))
    expected_seconds = (time.perf_counter() - start_time) * count / len(first)
    market = simulator.window.views[0].market
    is_portable = len(market.custom_field_names) * market.close.size <= MAX_SENT_FIELD_CELLS
    is_slow = expected_seconds > MIN_PARALLEL_SECONDS
    if compute.cluster or (is_slow and is_portable and compute.workers != 1):
        code = traverse_object_graph(strategy).code
        function = partial(_simulate_in_worker, _load_fields(simulator), code, is_audit_cached)
        label = f"The grid of {strategy.name!r}"
        batches = [Batch(label, (variants,), partial(store_result, variants)) for variants in rest]
        run_batches(function, batches, compute, preload=WORKER_MODULES)
    else:
        for variants in rest:
            store_result(variants, simulator.simulate_batch(is_audit_cached, variants))
    ordered_results, findings = [results[start] for start in edges[:-1]], AuditFindings()
    for _, batch_findings in ordered_results:
        findings.add(batch_findings)
    return SweepStatistics.from_parts([statistics for statistics, _ in ordered_results]), findings


def _simulate_in_worker(
    simulator: VariantSimulator, code: UserCode, is_audit_cached: bool, variants: range
) -> BatchResult:
    with code.enable_imports():
        return simulator.simulate_batch(is_audit_cached, variants)


def _load_fields(simulator: VariantSimulator) -> VariantSimulator:
    """Replace the markets' lazy fields by frames, so that pickling omits the dataset."""
    views = [
        replace(view, market=replace(view.market, fields=dict(view.market.fields)))
        for view in simulator.window.views
    ]
    window, scorer = replace(simulator.window, views=views), simulator.scorer
    scorer = scorer and replace(scorer, window=window)
    return replace(simulator, window=window, scorer=scorer, cache=None)
