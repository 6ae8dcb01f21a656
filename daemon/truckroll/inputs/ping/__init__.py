"""Packet loss, from Telegraf, fping or Zabbix, and the built-in prober."""
