"""Packet loss, from Telegraf or fping."""
