"""Finding secrets, and masking them.

`classify` finds the secrets of one variable, by the pure rules in `names`, `values` and `parts`.
`forms` knows how a secret may be escaped, and searches text for it. `masking` is what the rest of Axon uses.
"""
