"""The live monitor. `run` starts it, `loop` reads, and each `shard` scores, journals and sends."""
