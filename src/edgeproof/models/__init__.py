"""Finding, fetching, converting and quantizing models.

`locate.py` turns what a user typed into local files, through `hub.py` if they are on the Hugging Face hub.
`convert.py` and `quantize.py` write GGUFs. The other files read a Hugging Face model's tokenizer.
"""
