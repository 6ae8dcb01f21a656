# For `promtool test rules`. Each case has a sound instance beside the troubled one.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: an instance is down, and another only restarts
    interval: 1m
    input_series:
      - { series: 'up{job="truckroll",instance="bad"}', values: 1 0x10 }
      - { series: 'up{job="truckroll",instance="good"}', values: 1 1 1 1 0 0 1x5 }
    alert_rule_test:
      - { eval_time: 3m, alertname: TruckrollDown }
      - eval_time: 5m
        alertname: TruckrollDown
        exp_alerts:
          - exp_labels: { severity: critical, job: truckroll, instance: bad }
            exp_annotations: &down
              summary: truckroll does not answer. Unless a standby has taken over, nobody is watching for damage.

  - name: a standby takes over, and then the database goes
    interval: 1m
    input_series:
      - { series: 'truckroll_leader{job="truckroll",instance="first"}', values: 1 1 0x10 }
      - { series: 'truckroll_leader{job="truckroll",instance="second"}', values: 0 0 0 1 1 1 0x5 }
    alert_rule_test:
      - { eval_time: 2m, alertname: TruckrollNoLeader }
      - { eval_time: 5m, alertname: TruckrollNoLeader }
      - eval_time: 8m
        alertname: TruckrollNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, job: truckroll }
            exp_annotations: { summary: "No truckroll leads, so nobody is watching for damage. Check PostgreSQL." }

  - name: the job has no target at all
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 5m
        alertname: TruckrollDown
        exp_alerts: [{ exp_labels: { severity: critical, job: truckroll }, exp_annotations: *down }]

  - name: pings stop, though not for want of a broker
    interval: 1m
    input_series:
      - { series: 'truckroll_events_total{instance="bad",type="ping"}', values: 0+100x5 500x20 }
      - { series: 'truckroll_events_total{instance="good",type="ping"}', values: 0+100x25 }
      - { series: 'truckroll_events_total{instance="staffing",type="ping"}', values: 0x25 }
      - { series: 'truckroll_events_total{instance="away",type="ping"}', values: 500x25 }
      - { series: 'truckroll_mqtt_connected{instance="bad"}', values: 1x25 }
      - { series: 'truckroll_mqtt_connected{instance="good"}', values: 1x25 }
      - { series: 'truckroll_mqtt_connected{instance="staffing"}', values: 1x25 }
      - { series: 'truckroll_mqtt_connected{instance="away"}', values: 0x25 }
    alert_rule_test:
      - { eval_time: 14m, alertname: TruckrollNoPings }
      - eval_time: 20m
        alertname: TruckrollNoPings
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, type: ping }
            exp_annotations: { summary: Ping results have stopped. Check the prober. }
      - eval_time: 20m
        alertname: TruckrollBrokerAway
        exp_alerts:
          - exp_labels: { severity: critical, instance: away }
            exp_annotations: { summary: truckroll is not subscribed at its MQTT broker. }

  - name: repeats are not bad events
    interval: 1m
    input_series:
      - { series: 'truckroll_events_total{instance="bad",type="ping"}', values: 0+100x20 }
      - { series: 'truckroll_events_rejected_total{instance="bad",reason="unknown_node"}', values: 0+6x20 }
      - { series: 'truckroll_events_total{instance="good",type="ping"}', values: 0+100x20 }
      - { series: 'truckroll_events_rejected_total{instance="good",reason="unknown_node"}', values: 0+4x20 }
      - { series: 'truckroll_events_rejected_total{instance="good",reason="duplicate"}', values: 0+100x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: TruckrollRejectingEvents
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: More than one event in twenty is rejected. The dashboard shows why. }

  - name: receivers are dead, slow or given up on
    interval: 1m
    input_series:
      - { series: 'truckroll_receiver_up{receiver="dead"}', values: 0x15 }
      - { series: 'truckroll_outbox_oldest_timestamp_seconds{receiver="dead"}', values: 0x15 }
      - { series: 'truckroll_receiver_up{receiver="slow"}', values: 1x15 }
      - { series: 'truckroll_outbox_oldest_timestamp_seconds{receiver="slow"}', values: 0+10x15 }
      - { series: 'truckroll_receiver_up{receiver="good"}', values: 1x15 }
      - { series: 'truckroll_outbox_oldest_timestamp_seconds{receiver="good"}', values: 0+60x15 }
      - { series: 'truckroll_deliveries_given_up_total{receiver="dead"}', values: 0x9 1x5 }
      - { series: 'truckroll_deliveries_given_up_total{receiver="good"}', values: 7x9 0x5 }
    alert_rule_test:
      - eval_time: 15m
        alertname: TruckrollReceiverFailing
        exp_alerts:
          - exp_labels: { severity: critical, receiver: dead }
            exp_annotations: { summary: Decisions are not reaching dead. Try `truckroll notify-test`. }
          - exp_labels: { severity: critical, receiver: slow }
            exp_annotations: { summary: Decisions are not reaching slow. Try `truckroll notify-test`. }
      - eval_time: 15m
        alertname: TruckrollDecisionsLost
        exp_alerts:
          - exp_labels: { severity: critical, receiver: dead }
            exp_annotations:
              summary: Some messages will never reach dead. Those on open decisions are still being tried.

  - name: troubles that last, and ones that pass
    interval: 1m
    input_series:
      - { series: 'process_start_time_seconds{job="truckroll",instance="bad"}', values: 0x20 1 2 3x10 }
      - { series: 'process_start_time_seconds{job="truckroll",instance="good"}', values: 0x20 1x12 }
      - { series: 'truckroll_store_writable{instance="bad"}', values: 0x30 }
      - { series: 'truckroll_store_writable{instance="good"}', values: 1x29 0 }
      - { series: 'truckroll_catching_up{instance="bad"}', values: 1x30 }
      - { series: 'truckroll_catching_up{instance="good"}', values: 0x22 1x7 }
      - { series: 'truckroll_feed_up{feed="weather"}', values: 0x30 }
      - { series: 'truckroll_feed_up{feed="calendar"}', values: 1x10 0x19 }
      - { series: 'truckroll_last_reload_successful{instance="bad"}', values: 0x30 }
      - { series: 'truckroll_last_reload_successful{instance="good"}', values: 0x20 1x9 }
      - { series: 'truckroll_clock_jump_seconds{instance="bad"}', values: -3600x30 }
      - { series: 'truckroll_clock_jump_seconds{instance="good"}', values: 0x30 }
      - { series: 'truckroll_training_last_result{instance="bad",result="failed"}', values: 1x30 }
      - { series: 'truckroll_training_last_result{instance="good",result="failed"}', values: 0x30 }
      - { series: 'truckroll_training_last_result{instance="good",result="kept"}', values: 1x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: TruckrollRestarting
        exp_alerts:
          - exp_labels: { severity: warning, job: truckroll, instance: bad }
            exp_annotations: { summary: "truckroll keeps restarting. Read its log, and check its memory limit." }
      - eval_time: 30m
        alertname: TruckrollStoreUnwritable
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad }
            exp_annotations: { summary: "truckroll cannot write to its disk, and takes no events until it can." }
      - eval_time: 30m
        alertname: TruckrollBehind
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad }
            exp_annotations:
              summary: truckroll is working through a backlog, and holds new decisions until it is done.
      - eval_time: 30m
        alertname: TruckrollFeedFailing
        exp_alerts:
          - exp_labels: { severity: warning, feed: weather }
            exp_annotations: { summary: The feed weather fails. Its last windows stay in force. }
      - eval_time: 30m
        alertname: TruckrollReloadFailed
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: The new settings were refused, and the next restart will fail on them. Run `truckroll check`.
      - eval_time: 30m
        alertname: TruckrollClockJumped
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations: { summary: The machine's clock has jumped. Check its time service. }
      - eval_time: 30m
        alertname: TruckrollTrainingFailed
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, result: failed }
            exp_annotations: { summary: The last training failed. The model from before stays in use. }
