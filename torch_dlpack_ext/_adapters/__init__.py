"""What the native code asks of particular libraries, with a module for each.

The table in csrc/sources/libraries.cpp names a library's `take_apart`. An adapter is imported only for an
object of its library, which is therefore loaded already. `take_apart` answers with:

- a list of (name, column) pairs, for a table or a struct column;
- an ndarray, for numbers with no nulls;
- a Stored, for a column with nulls, codes or Python objects;
- Times, around either of those, for numbers that have a unit;
- Items, for rows that only the walk over sequences can convert;
- an object that offers Arrow's interface, which may be the one that it was given;
- None, for an object that is no table or column.
"""
