from rayflow_ui.cli import main

main(prog_name="rayflow")
