"""Fused attention over (batch, sequence, head, feature) tensors.

Keys and values may have fewer heads than the queries. Each then serves a run of neighbouring query heads.

forward, backward, packed    The operators: attention, its gradient, and both for sequences packed end to end.
partitions, per_device       Their partition rules, and the operators for a device's share of the positions.
shapes, costs, nests         What they share of inference and factors, of cost rules, and of loop nests.
masks, blocks, loops         Which keys a query sees, and the arithmetic, a block of scores at a time.
"""
