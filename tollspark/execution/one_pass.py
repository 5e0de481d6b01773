"""A pass over input files whose tasks give rows for one table, and write parts of other tables themselves."""

import itertools
from collections.abc import Callable, Collection, Iterator

import pyarrow as pa

from tollspark.execution.executor import Executor
from tollspark.execution.parts import Encoding, Parts
from tollspark.execution.readers import Consumer, Files, read_files
from tollspark.execution.relay import RELAYED_PART_BYTES, SCHEMA, Relay
from tollspark.execution.tables import partition_id, write_table
from tollspark.inputs.batches import RawBatch
from tollspark.inputs.reading import Piece


def write_in_one_pass(
    executor: Executor,
    plans: Files,
    large: Collection[int],
    plain: Consumer,
    writing: Callable[[Relay | None], Consumer],
    schema: str,
    folder: str,
) -> None:
    """Write the rows, of a SQL `schema`, that consumers make of all files, as the table in a folder.

    The consumer that `writing` makes gets the `large` files, and may get the others in place of the `plain` one. It is
    given a relay where tasks cannot write their parts in place.
    """
    table = executor.parts(folder, Encoding())
    if table.files.open_to_workers:
        write_table(read_files(executor, plans, writing(None), schema), folder)
        return
    if small := {file: plan for file, plan in plans.items() if file not in large}:
        write_table(read_files(executor, small, plain, schema), folder)
    if large:
        relay = Relay(f"{table.folder}-relayed")
        consume = _relaying(writing(relay), relay, relay.stand_in(table))
        relay.deliver(read_files(executor, {file: plans[file] for file in large}, consume, SCHEMA))


def _relaying(consume: Consumer, relay: Relay, table: Parts) -> Consumer:
    """One query has one output, so the consumer's rows travel as parts too."""
    names: list[str] = []

    def relayed(file: int, batches: Iterator[RawBatch], piece: Piece | None) -> Iterator[pa.RecordBatch]:
        held: list[pa.RecordBatch] = []
        for rows in itertools.chain(consume(file, batches, piece), [None]):
            held += [rows] if rows else []
            if held and (rows is None or sum(one.nbytes for one in held) >= RELAYED_PART_BYTES):
                # A task that is run again must write the same names.
                names.append(f"part-relayed-{partition_id()}-{len(names)}.parquet")
                table.write(names[-1], [pa.Table.from_batches(held)])
                held = []
            yield from relay.written()

    return relayed
