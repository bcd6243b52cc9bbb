"""The weight types that a model can be quantized to."""

from edgeproof.errors import EdgeproofError, nearest

# The types that need no importance matrix.
WEIGHT_TYPES = (
    "f32", "f16", "bf16", "q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0", "q4_k_m", "q4_k_s", "q4_1",
    "q4_0", "iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s", "q2_k",
)  # fmt: skip


def weight_type(name: str) -> str:
    if name.lower() not in WEIGHT_TYPES:
        raise EdgeproofError(f"Unknown weight type '{name}'. {nearest(name, WEIGHT_TYPES)}")
    return name.lower()
