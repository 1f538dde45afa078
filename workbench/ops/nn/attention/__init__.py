"""Fused attention over (batch, sequence, head, feature) tensors.

Keys and values may have fewer heads than the queries. Each then serves a run of neighbouring query heads.

forward, backward, packed    The operators: attention, its gradient, and both for sequences packed end to end.
per_device                   A device's share of attention whose positions or grouped heads are split.
shapes, costs, nests         What they share of inference and factors, of cost rules, and of loop nests.
masks, blocks                Which keys a query sees, and the arithmetic, a block of scores at a time.
"""
