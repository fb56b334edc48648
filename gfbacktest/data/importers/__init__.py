"""Importers for users' files and frames.

Every format becomes a `Grid` of cells (`formats`), in which a `Table` is located (`table`,
`dated_table`). All kinds of file then share one set of rules for `numbers`, `dates` and `headers`.
"""
