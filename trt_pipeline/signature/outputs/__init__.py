"""Recognising what outputs hold. A module of this package that defines `RECOGNISER` adds a kind."""
