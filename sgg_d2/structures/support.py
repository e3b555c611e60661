"""The names in NYU Depth v2's support graphs, where a relation runs from a region to its supporter."""

FLOOR = "floor"
STRUCTURE_CLASSES = (FLOOR, "structure", "furniture", "prop")

FROM_BELOW = "supported from below by"
FROM_BEHIND = "supported from behind by"
# These two supporters have no box, so they are relations of a region to itself.
HIDDEN = "supported by a hidden object"
GROUND = "supported by the ground"
SUPPORT_PREDICATES = (FROM_BELOW, FROM_BEHIND, HIDDEN)
