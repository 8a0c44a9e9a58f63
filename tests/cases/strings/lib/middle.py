from lib import comm


def relay(x, name, group):
    comm.send(x, name, group)
