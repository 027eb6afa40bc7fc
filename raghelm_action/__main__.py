from raghelm_action.cli.main import start

start()
