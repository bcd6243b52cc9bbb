"""Turns a study's results into the files in reports/. Nothing here loads a model.

`render.render` is the entry point. `contents` builds the report from the plain records in `document`, and the
templates write those as HTML, Markdown and text.

Terms used throughout the package:

- The *first screen* is the summary at the top of the report. It opens with the gate's answer (`release`), and goes on
  with *cards*, one for each question. Each of their *lines* links to the *anchor* of its evidence.
- A *section* holds the evidence for one topic. It opens with its *answer*, a sentence or two, and continues with
  *blocks*: notes, figures and tables. A *part* is a section inside another.
- A *subject* is one model on one machine.
- A *cell* is one configuration doing one kind of work, such as decode at depth 2048.
- A *pair* is two cells that were timed in the same run, with the ratio of their speeds.
- A *decision* says whether the change between a pair's configurations is worth making.
"""
