"""Implicit discourse relations: how one piece of text follows from another."""
