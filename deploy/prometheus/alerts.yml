# Alerts on the daemon itself, for a scrape job named "truckroll". Critical means that a dispatch could be missed.
groups:
  - name: truckroll
    rules:
      - alert: TruckrollDown
        expr: up{job="truckroll"} == 0 or absent(up{job="truckroll"})
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: truckroll does not answer. Unless a standby has taken over, nobody is watching for damage.

      # Daemons that stand by export none of the metrics below, so no other rule would fire.
      - alert: TruckrollNoLeader
        expr: max by (job) (truckroll_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No truckroll leads, so nobody is watching for damage. Check PostgreSQL.

      - alert: TruckrollRestarting
        expr: changes(process_start_time_seconds{job="truckroll"}[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: truckroll keeps restarting. Read its log, and check its memory limit.

      - alert: TruckrollBrokerAway
        expr: truckroll_mqtt_connected == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: truckroll is not subscribed at its MQTT broker.

      - alert: TruckrollStoreUnwritable
        expr: truckroll_store_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: truckroll cannot write to its disk, and takes no events until it can.

      # An instance that has never had a ping, such as a shard that only takes calls, is not expected to get any.
      - alert: TruckrollNoPings
        expr: |
          rate(truckroll_events_total{type="ping"}[10m]) == 0
          and truckroll_events_total{type="ping"} > 0
          and ignoring (type) truckroll_mqtt_connected == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Ping results have stopped. Check the prober.

      - alert: TruckrollBehind
        expr: truckroll_catching_up == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: truckroll is working through a backlog, and holds new decisions until it is done.

      - alert: TruckrollRejectingEvents
        expr: |
          sum without (reason) (rate(truckroll_events_rejected_total{reason!~"duplicate|retained"}[10m]))
          > 0.05 * sum without (type) (rate(truckroll_events_total[10m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: More than one event in twenty is rejected. The dashboard shows why.

      - alert: TruckrollFeedFailing
        expr: truckroll_feed_up == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The feed {{ $labels.feed }} fails. Its last windows stay in force.

      - alert: TruckrollReceiverFailing
        expr: truckroll_receiver_up == 0 or time() - truckroll_outbox_oldest_timestamp_seconds > 300
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Decisions are not reaching {{ $labels.receiver }}. Try `truckroll notify-test`.

      - alert: TruckrollDecisionsLost
        expr: increase(truckroll_deliveries_given_up_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: Some messages will never reach {{ $labels.receiver }}. Those on open decisions are still being tried.

      - alert: TruckrollReloadFailed
        expr: truckroll_last_reload_successful == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The new settings were refused, and the next restart will fail on them. Run `truckroll check`.

      - alert: TruckrollClockJumped
        expr: truckroll_clock_jump_seconds != 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The machine's clock has jumped. Check its time service.

      - alert: TruckrollTrainingFailed
        expr: truckroll_training_last_result{result="failed"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The last training failed. The model from before stays in use.
