"""Reductions that are fused into a nest which has other work, as a dot product is into an operator."""

_FORMS = ["{place} += {term};", "{place} += {term};", "{place} -= {term};", "if ({term} > {place}) {place} = {term};"]


def reductions(draft, value, tile=None, tiles=0, is_iterator=False):
    """Statements that add a value of each position into places for the whole nest, or for the `tile`, if it has one.

    `tile` is below `tiles`. A @reduce of reals may use it only if it `is_iterator`, since the compiler must see that no
    two tiles have one place. Terms are small whole numbers, which every order adds up alike.
    """
    body = []
    for _ in range(draft.randint(1, 2)):
        type, is_own = draft.choice(["double", "double", "float", "unsigned"]), tile is not None and draft.chance(0.4)
        sums = draft.array("fused", type, tiles if is_own else 1, below=8).names[0]
        may_reduce = type == "unsigned" or is_iterator or not is_own
        attribute = draft.choice(["@reduce", "@reduce", "@atomic"]) if may_reduce else "@atomic"
        place, term = f"{sums}[{tile if is_own else 0}]", f"({type}) ((unsigned) {value} % 61u)"
        body.append(f"{attribute} {draft.choice(_FORMS).format(place=place, term=term)}")
    return body
