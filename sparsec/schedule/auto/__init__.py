from sparsec.schedule.apply import start
def choose_schedule(plan, variant):
    return start(plan, variant.definitions)
