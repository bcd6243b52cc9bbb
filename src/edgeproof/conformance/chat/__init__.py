"""Conversations, and the prompts that the reference builds from them.

A *conversation* is a list of messages, with optional tools and template variables (`conversation.py`). The model's
*chat template*, a Jinja program, renders it to a text, the *prompt* (`template.py`). The right answer is that prompt's
ids. A template may reject a conversation, which is then not compared. `inputs.py` has the built-in conversations.

The candidate is a *prompt builder*: the code in an app that goes from a conversation to ids. Its mistakes are found by
the experiments in `diagnosis/chat/`.
"""
