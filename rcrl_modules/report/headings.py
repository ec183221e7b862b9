"""What a table's columns hold, by the names that we and other projects give them."""

import re

# Ours comes first, and the first that a table has is read.
ROLES = {
    "method": "method methods agent algorithm algo alg model expname",
    "task": "task tasks game games env environment envname envid taskname",
    "seed": "seed run trial runid",
    # DrQ-v2 has both, and its steps are the agent's.
    "env_steps": "envsteps envstep environmentsteps frame frames step steps timestep timesteps "
    "totaltimesteps globalstep",
    "score": "score return reward episodereturn episodereward episodicreturn evalreturn evalreward "
    "avgreturn meanreturn meanreward finalscore gamescoreaverage value success",
    "preset": "preset",
}
NAMES = {role: names.split() for role, names in ROLES.items()}
ROLE_OF = {name: role for role, names in NAMES.items() for name in names}


def heading_key(heading: str) -> str:
    """`envsteps`, from `Env Steps` or `env_steps`."""
    return re.sub(r"[\W_]", "", heading.lower())


def role_of(heading: str) -> str | None:
    return ROLE_OF.get(heading_key(heading))


def is_own_name(heading: str) -> bool:
    return any(heading_key(heading) == names[0] for names in NAMES.values())


def is_header(cells: list[str]) -> bool:
    roles, filled = {*map(role_of, cells)}, [cell for cell in cells if cell]
    names_methods = role_of(filled[0]) == "method"
    return len(filled) > 1 and ("task" in roles or {"seed", "score"} <= roles or names_methods)


def is_long(header: list[str]) -> bool:
    """Whether the scores are in one column. A wide table has a column per method, or per task."""
    roles = {*map(role_of, header)}
    ours = {role_of(heading) for heading in header if is_own_name(heading)}
    return (
        bool(ours & {"seed", "score", "env_steps"})
        or ("task" in roles and bool(ours & {"method", "preset"}))
        or ("score" in roles and bool(roles & {"seed", "env_steps", "method"}))
    )
