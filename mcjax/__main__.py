from mcjax.cli import command

command()
