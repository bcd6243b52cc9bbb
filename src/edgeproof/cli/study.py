import click

group = click.Group()
