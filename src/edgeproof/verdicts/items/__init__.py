"""The one judge. It turns results into items, and everything else only shows them.

Terms:

- An *item* is one question about one thing, with its *outcome*: pass, accepted, unchecked or fail. Exit statuses, `gate`,
  JUnit, the terminal and the report all read items.
- A result's *coverage* is what was asked of it, what it checked, and what it left out. A result that has the minimum of
  evidence gets a passing item that says how much, one that lacks it gets a failing item, and each thing left out gets an
  unchecked item with the reason.
- An item's *identity* says what it is about, so that `compare` can find the same thing in another run under any name.
- A *measure* is a quantity behind an item, such as a speed. It can get worse between two runs that both pass.

Each kind of result has a file here, which `results.py` lists. `compare` needs no change for a new kind.
"""
