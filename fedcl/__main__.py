from fedcl.cli import app

app(prog_name="fedcl")
