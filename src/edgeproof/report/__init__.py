"""Turns a study's results into the files in reports/. Nothing here loads a model.

`render.render` is the entry point. `contents` builds the report from the plain records in `document`, and the
templates write those as HTML, Markdown and text.

Terms used throughout the package:

- The *first screen* is the summary at the top of the report. It is made of *cards*, one for each question.
- A *section* holds the evidence for one topic. It opens with its *answer*, a sentence or two, and continues with
  *blocks*: notes, figures and tables. A *part* is a section inside another.
- A *subject* is one model on one machine.
- A *cell* is one configuration doing one kind of work, such as decode at depth 2048.
- A *pair* is two cells that were timed in the same run, with the ratio of their speeds.
"""
