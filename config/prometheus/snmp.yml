# Modules for snmp_exporter, which give the series that the queries beside this file read.
# From snmp_exporter 0.24, add this file with a second --config.file; the first holds your `auths`.
# Before 0.23, delete the line `modules:`, and give each module its `auth`.
modules:
  # Huawei and ZTE fetch each level from its ONT, which is slow, and a scrape that times out gives nothing at all.
  # So the levels have modules of their own. Scrape those in another job.
  truckroll_huawei:
    walk:
      - 1.3.6.1.2.1.31.1.1.1.1
      - 1.3.6.1.4.1.2011.6.128.1.1.2.46.1.15
      - 1.3.6.1.4.1.2011.6.128.1.1.2.46.1.24
    metrics:
      - name: huawei_ont_state
        oid: 1.3.6.1.4.1.2011.6.128.1.1.2.46.1.15
        help: 1 online, 2 offline, -1 the OLT could not tell
        <<: &huawei_ont
          type: gauge
          indexes: [{labelname: ifIndex, type: gauge}, {labelname: ont, type: gauge}]
          lookups: [{labels: [ifIndex], labelname: ifName, oid: 1.3.6.1.2.1.31.1.1.1.1, type: DisplayString}]
      - name: huawei_ont_last_down_cause
        oid: 1.3.6.1.4.1.2011.6.128.1.1.2.46.1.24
        help: 13 is a dying gasp
        <<: *huawei_ont
  truckroll_huawei_levels:
    walk: [1.3.6.1.2.1.31.1.1.1.1, 1.3.6.1.4.1.2011.6.128.1.1.2.51.1.4]
    metrics:
      - name: huawei_ont_receive_power
        oid: 1.3.6.1.4.1.2011.6.128.1.1.2.51.1.4
        help: Hundredths of a dBm, or 2147483647 for no reading
        <<: *huawei_ont

  # ZTE has two trees. Use the one that your firmware answers, and not both.
  truckroll_zte_1012:
    walk: [1.3.6.1.4.1.3902.1012.3.28.2.1.4]
    metrics:
      - name: zte_1012_ont_state
        oid: 1.3.6.1.4.1.3902.1012.3.28.2.1.4
        help: 1 no signal, 3 online, 4 dying gasp, 6 offline
        <<: &zte_ont
          type: gauge
          indexes: [{labelname: port, type: gauge}, {labelname: ont, type: gauge}]
  truckroll_zte_1012_levels:
    walk: [1.3.6.1.4.1.3902.1012.3.50.12.1.1.10]
    metrics:
      - oid: 1.3.6.1.4.1.3902.1012.3.50.12.1.1.10
        <<: &zte_power
          name: zte_ont_receive_power
          help: Steps of 0.002 dB from -30 dBm, as 16 bits with a sign, or 0 or 65535 for no reading
          type: gauge
          indexes: [{labelname: port, type: gauge}, {labelname: ont, type: gauge}, {labelname: receiver, type: gauge}]
  truckroll_zte_1082:
    walk: [1.3.6.1.4.1.3902.1082.500.10.2.3.8.1.4]
    metrics:
      - name: zte_1082_ont_state
        oid: 1.3.6.1.4.1.3902.1082.500.10.2.3.8.1.4
        help: 2 no signal, 4 online, 5 dying gasp, 7 offline
        <<: *zte_ont
  truckroll_zte_1082_levels:
    walk: [1.3.6.1.4.1.3902.1082.500.20.2.2.2.1.10]
    metrics:
      - oid: 1.3.6.1.4.1.3902.1082.500.20.2.2.2.1.10
        <<: *zte_power

  truckroll_ubiquiti:
    walk:
      - 1.3.6.1.4.1.41112.1.5.6.2.1.3
      - 1.3.6.1.4.1.41112.1.5.6.2.1.5
      - 1.3.6.1.4.1.41112.1.5.6.2.1.9
      - 1.3.6.1.4.1.41112.1.5.7.2.1.2
    metrics:
      - name: ubiquiti_ont_state
        oid: 1.3.6.1.4.1.41112.1.5.6.2.1.3
        help: 1 online, 2 offline
        <<: &ubiquiti_ont
          type: gauge
          indexes: [{labelname: serial, type: DisplayString}]
          lookups: [{labels: [serial], labelname: pon, oid: 1.3.6.1.4.1.41112.1.5.6.2.1.5, type: gauge}]
      - name: ubiquiti_ont_receive_power
        oid: 1.3.6.1.4.1.41112.1.5.6.2.1.9
        help: Hundredths of a dBm, or 0 while offline
        <<: *ubiquiti_ont
      - name: ubiquiti_port
        oid: 1.3.6.1.4.1.41112.1.5.7.2.1.2
        help: The name of a port
        type: DisplayString
        indexes: [{labelname: index, type: gauge}]

  # These two give a few of the series of snmp_exporter's own modules, under the same names.
  truckroll_ups:
    get: [1.3.6.1.2.1.33.1.2.3.0, 1.3.6.1.2.1.33.1.4.1.0]
    metrics:
      - name: upsEstimatedMinutesRemaining
        oid: 1.3.6.1.2.1.33.1.2.3
        help: How long the battery would last
        type: gauge
      - name: upsOutputSource
        oid: 1.3.6.1.2.1.33.1.4.1
        help: 1 other, 2 none, 3 normal, 4 bypass, 5 battery, 6 booster, 7 reducer
        type: gauge
  truckroll_spans:
    walk: [1.3.6.1.2.1.2.2.1.7, 1.3.6.1.2.1.2.2.1.8, 1.3.6.1.2.1.31.1.1.1.18]
    metrics:
      - name: ifAdminStatus
        oid: 1.3.6.1.2.1.2.2.1.7
        help: 1 if the interface is meant to be up
        <<: &interface
          type: gauge
          indexes: [{labelname: ifIndex, type: gauge}]
          lookups: [{labels: [ifIndex], labelname: ifAlias, oid: 1.3.6.1.2.1.31.1.1.1.18, type: DisplayString}]
      - name: ifOperStatus
        oid: 1.3.6.1.2.1.2.2.1.8
        help: 1 up, 2 down, 4 unknown
        <<: *interface
