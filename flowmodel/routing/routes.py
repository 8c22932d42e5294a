"""The route matrix, which is all that the engines and the results know of routing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from flowmodel.arrays import AnyArray, FloatArray, IntArray, largest_of_each, offsets, share
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note


class Resource(NamedTuple):
    """A run of columns that are not links, such as the flows' windows."""

    name: str
    columns: range


@dataclass(frozen=True, eq=False)
class Routes:
    """``matrix[row, column]`` is the bytes that the column carries per byte of the row's payload.

    A row is a transfer, or one queue pair of it. A column is a link, several links that always carry
    equal loads and were lumped, or another resource with a rate. Every row has an entry.
    """

    matrix: csr_array
    capacity: FloatArray
    """Bytes per second, per column."""
    column: IntArray
    """Each physical link's column. A failed link's has no entries."""
    resources: tuple[Resource, ...]
    task: IntArray
    """Each row's task, in rising order. A task ends when all of its rows have."""
    size: FloatArray
    """Each row's payload bytes."""
    weight: FloatArray
    """Each row's rate per unit of fair share."""
    delay: FloatArray
    """The delay of each row's longest path, one way."""
    latency: FloatArray
    """The time from a row's last byte leaving to its end."""
    background: FloatArray | None = None
    """The constant load on each column, which has been taken off its capacity."""
    overlap: FloatArray | None = None
    """Three figures per row. Of the time that it drains beyond the first, up to the second, the share given by
    the third is taken off its latency. See ``overlap.py``."""
    fabric: Fabric | None = None
    """That which names the links."""
    policy: str = ""
    assumptions: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()

    @property
    def n_rows(self) -> int:
        return self.task.size

    def rows_of_tasks(self, n_tasks: int) -> IntArray:
        """``starts``, such that task ``t`` owns the rows from ``starts[t]`` up to ``starts[t + 1]``."""
        return offsets(np.bincount(self.task, minlength=n_tasks))

    @cached_property
    def lone_rate(self) -> FloatArray:
        """Each row's rate if it were alone."""
        if not self.n_rows:
            return np.empty(0)
        return np.minimum.reduceat(
            self.capacity[self.matrix.indices] / self.matrix.data, self.matrix.indptr[:-1]
        )

    @cached_property
    def busy(self) -> FloatArray:
        """The seconds that each column needs for all of its bytes."""
        load = self.size @ self.matrix
        return share(load, self.capacity)

    def busiest(self, rows: IntArray) -> IntArray:
        """The busiest column of each of these rows."""
        part = self.matrix[rows]
        return part.indices[largest_of_each(self.busy[part.indices], part.indptr)]

    def take(self, rows: IntArray) -> "Routes":
        """Only these rows."""
        names: tuple[str, ...] = ("matrix", "task", "size", "weight", "delay", "latency")
        names += ("overlap",) * (self.overlap is not None)
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def link_load(self, per_row: FloatArray, seconds: float = 1.0) -> FloatArray:
        """What each link carries, given each row's bytes or rate, with so many seconds of the background."""
        load = self.on_links(per_row @ self.matrix)
        return load if self.background is None else load + self.on_links(self.background) * seconds

    def link_use(self, per_column: FloatArray) -> FloatArray:
        """The share of each link's capacity that these rates take, together with the background."""
        background = 0.0 if self.background is None else self.background
        load = self.on_links(per_column + background)
        capacity = self.fabric.capacity if self.fabric else self.on_links(self.capacity + background)
        return np.divide(load, capacity, out=load, where=capacity > 0)  # a failed link has no load

    def with_resource(self, name: str, use: csr_array, capacity: FloatArray) -> "Routes":
        """These routes with more columns: ``use`` has a row for each of ours."""
        if not use.nnz:
            return self
        columns = range(self.capacity.size, self.capacity.size + capacity.size)
        return replace(
            self,
            matrix=hstack([self.matrix, use], format="csr"),
            capacity=np.concatenate([self.capacity, capacity]),
            resources=(*self.resources, Resource(name, columns)),
        )

    def sped_up(self, factors: Mapping[str, float]) -> "Routes":
        """These routes with the named resources so many times as fast."""
        if not factors:
            return self
        capacity = self.capacity.copy()
        for name, columns in self.resources:
            capacity[columns.start : columns.stop] *= factors.get(name, 1)
        return replace(self, capacity=capacity)

    @cached_property
    def links_per_column(self) -> IntArray:
        return np.bincount(self.column, minlength=self.capacity.size)

    def column_names(self, columns: IntArray) -> AnyArray:
        """For each of ``columns``, a resource's name or that of its first link."""
        assert self.fabric is not None
        fabric, link = self.fabric, np.zeros(self.capacity.size, int)
        link[self.column[::-1]] = np.arange(fabric.n_links)[::-1]
        distinct, which = np.unique(link[columns], return_inverse=True)
        names: AnyArray = fabric.link_names(distinct)[which]
        for name, own in self.resources:
            names[(columns >= own.start) & (columns < own.stop)] = name
        return names

    def on_links(self, per_column: FloatArray) -> FloatArray:
        """Share out an amount per column, such as bytes, among the physical links."""
        return (per_column / np.maximum(self.links_per_column, 1))[self.column]
