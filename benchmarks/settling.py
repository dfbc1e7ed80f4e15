"""Launches a kernel until its contests are over."""

MOST_LAUNCHES = 400
"""Several times what a contest takes."""
_LAUNCHES_A_ROUND = 4


def contests(kernel):
    return [contest for nest in kernel.info for contest in nest.get("contests", ())]


def is_settled(kernel):
    return all(contest["winner"] is not None for contest in contests(kernel))


def settle(kernel, launch):
    """Call `launch`, which launches the kernel at one size, until every contest has a winner. Gives what is wrong."""
    launch()  # It starts the search.
    kernel.finish_tuning()
    for _ in range(MOST_LAUNCHES // _LAUNCHES_A_ROUND):
        kernel.device.finish()  # A contest sees only the times of launches that have ended.
        if is_settled(kernel):
            return ""
        for _ in range(_LAUNCHES_A_ROUND):
            launch()
    return f"a contest is still open after {MOST_LAUNCHES} launches"
