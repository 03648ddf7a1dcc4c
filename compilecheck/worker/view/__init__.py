"""Gives a trial a private view of all files: it sees its own writes, and nobody else does.

A seccomp filter stops each system call that would change a file, and a tracer points it at a copy. That needs no
privilege and no namespace, and it holds for code in any language. Without its tracer such a call fails, and Landlock
refuses whatever a mistake of the tracer's would let through.

This package imports only the standard library, because any process that the program starts may have to load it.
"""
