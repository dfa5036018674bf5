from clustrax.cli import app

app(prog_name="clustrax")
