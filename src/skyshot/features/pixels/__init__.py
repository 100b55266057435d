"""Features on a grid over a scene: the tokens of CLIP for context, and filters of every band for detail."""
