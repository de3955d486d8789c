# For `promtool test rules`. Where there are two servers, only "a" is in trouble.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: readiness
    interval: 1m
    input_series:
      - {series: 'graphkiln_ready{job="graphkiln", instance="a"}', values: 0x20}
      - {series: 'graphkiln_ready{job="graphkiln", instance="b"}', values: 1x9 0x10}
      - {series: 'up{job="graphkiln", instance="a"}', values: 1x9 0x10}
      - {series: 'up{job="graphkiln", instance="b"}', values: 1x12 0 0 1x5}
      - {series: 'up{job="other", instance="c"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 11m, alertname: GraphkilnUnavailable, exp_alerts: []}
      - eval_time: 12m
        alertname: GraphkilnUnavailable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No server is ready.
              runbook: docs/runbook.md#graphkilnunavailable
      - {eval_time: 14m, alertname: GraphkilnReplicaDown, exp_alerts: []}
      - eval_time: 15m
        alertname: GraphkilnReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a does not answer Prometheus.
              runbook: docs/runbook.md#graphkilnreplicadown

  - name: the process
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="graphkiln", instance="a"}', values: 1 1 2 2 3 3 4x40}
      - {series: 'process_start_time_seconds{job="graphkiln", instance="b"}', values: 1 1 2x44}
      - {series: 'process_open_fds{job="graphkiln", instance="a"}', values: 900x10}
      - {series: 'process_open_fds{job="graphkiln", instance="b"}', values: 700x10}
      - {series: 'process_max_fds{job="graphkiln", instance="a"}', values: 1000x10}
      - {series: 'process_max_fds{job="graphkiln", instance="b"}', values: 1000x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: GraphkilnRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a has restarted 3 times in half an hour.
              runbook: docs/runbook.md#graphkilnrestarting
      - {eval_time: 40m, alertname: GraphkilnRestarting, exp_alerts: []}
      - eval_time: 10m
        alertname: GraphkilnFileDescriptorsLow
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a uses 90% of its file descriptors.
              runbook: docs/runbook.md#graphkilnfiledescriptorslow

  - name: isolation
    interval: 1m
    input_series:
      - {series: 'graphkiln_caller_requests_total{job="graphkiln", instance="a", caller="flood"}', values: 0+10x30}
      - {series: 'graphkiln_caller_refusals_total{job="graphkiln", instance="a", caller="flood"}', values: 0+9x30}
      - {series: 'graphkiln_caller_requests_total{job="graphkiln", instance="a", caller="quiet"}', values: 0+10x30}
      - {series: 'graphkiln_caller_refusals_total{job="graphkiln", instance="a", caller="quiet"}', values: 0+1x30}
      - {series: 'graphkiln_compile_memory_refusals_total{job="graphkiln", instance="a"}', values: 0 0 1x30}
      - {series: 'graphkiln_compile_memory_waiting{job="graphkiln", instance="a"}', values: 2x30}
      - {series: 'graphkiln_compile_memory_waiting{job="graphkiln", instance="b"}', values: 0x10 3 0x20}
      - {series: 'graphkiln_quarantined_requests{job="graphkiln", instance="a"}', values: 0 0 1x5 0x30}
      - {series: 'graphkiln_quarantine_refusals_total{job="graphkiln", instance="a"}', values: 0x19 1x20}
      - {series: 'graphkiln_memory_cache_evictions_total{job="graphkiln", instance="a"}', values: 0+5x90}
      - {series: 'graphkiln_disk_cache_evictions_total{job="graphkiln", instance="a"}', values: 0x90}
      - {series: 'graphkiln_disk_cache_size_bytes{job="graphkiln", instance="a"}', values: 0x90}
      - {series: 'graphkiln_cache_requests_total{job="graphkiln", instance="a", result="miss"}', values: 0+6x90}
      - {series: 'graphkiln_cache_requests_total{job="graphkiln", instance="a", result="hit"}', values: 0+4x90}
      - {series: 'graphkiln_memory_cache_evictions_total{job="graphkiln", instance="b"}', values: 0+5x90}
      - {series: 'graphkiln_disk_cache_evictions_total{job="graphkiln", instance="b"}', values: 0x90}
      - {series: 'graphkiln_disk_cache_size_bytes{job="graphkiln", instance="b"}', values: 4096x90}
      - {series: 'graphkiln_cache_requests_total{job="graphkiln", instance="b", result="miss"}', values: 0+6x90}
      - {series: 'graphkiln_cache_requests_total{job="graphkiln", instance="b", result="hit"}', values: 0+4x90}
    alert_rule_test:
      - {eval_time: 10m, alertname: GraphkilnCallerRefused, exp_alerts: []}
      - eval_time: 20m
        alertname: GraphkilnCallerRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a, caller: flood}
            exp_annotations:
              summary: a has no room for most requests of flood.
              runbook: docs/runbook.md#graphkilncallerrefused
      - eval_time: 5m
        alertname: GraphkilnRequestTooLarge
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a refused a request that cannot fit in its memory.
              runbook: docs/runbook.md#graphkilnrequesttoolarge
      - {eval_time: 25m, alertname: GraphkilnRequestTooLarge, exp_alerts: []}
      - {eval_time: 10m, alertname: GraphkilnMemoryShort, exp_alerts: []}
      - eval_time: 20m
        alertname: GraphkilnMemoryShort
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: Compiles on a keep waiting for memory.
              runbook: docs/runbook.md#graphkilnmemoryshort
      - eval_time: 5m
        alertname: GraphkilnRequestQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a refuses a request that has crashed a server.
              runbook: docs/runbook.md#graphkilnrequestquarantined
      - {eval_time: 15m, alertname: GraphkilnRequestQuarantined, exp_alerts: []}
      - eval_time: 25m
        alertname: GraphkilnRequestQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a refuses a request that has crashed a server.
              runbook: docs/runbook.md#graphkilnrequestquarantined
      - {eval_time: 30m, alertname: GraphkilnCacheChurning, exp_alerts: []}
      - eval_time: 70m
        alertname: GraphkilnCacheChurning
        exp_alerts:
          - exp_labels: {severity: info, job: graphkiln, instance: a}
            exp_annotations:
              summary: a keeps evicting results, and most of its requests miss.
              runbook: docs/runbook.md#graphkilncachechurning

  - name: overload
    interval: 1m
    input_series:
      - {series: 'graphkiln_requests_total{job="graphkiln", instance="a", status="ok"}', values: 0+180x20}
      - {series: 'graphkiln_requests_total{job="graphkiln", instance="a", status="resource_exhausted"}', values: 0+60x20}
      - {series: 'graphkiln_requests_total{job="graphkiln", instance="b", status="ok"}', values: 0+6000x20}
      - {series: 'graphkiln_requests_total{job="graphkiln", instance="b", status="resource_exhausted"}', values: 0+60x20}
      - {series: 'graphkiln_queue_wait_seconds_bucket{job="graphkiln", instance="a", le="5"}', values: 0+30x20}
      - {series: 'graphkiln_queue_wait_seconds_bucket{job="graphkiln", instance="a", le="10"}', values: 0+60x20}
      - {series: 'graphkiln_queue_wait_seconds_bucket{job="graphkiln", instance="a", le="+Inf"}', values: 0+60x20}
      - {series: 'graphkiln_queue_wait_seconds_bucket{job="graphkiln", instance="b", le="5"}', values: 0+59x20}
      - {series: 'graphkiln_queue_wait_seconds_bucket{job="graphkiln", instance="b", le="10"}', values: 0+60x20}
      - {series: 'graphkiln_queue_wait_seconds_bucket{job="graphkiln", instance="b", le="+Inf"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: GraphkilnSheddingLoad, exp_alerts: []}
      - eval_time: 20m
        alertname: GraphkilnSheddingLoad
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a refuses 25% of its requests.
              runbook: docs/runbook.md#graphkilnsheddingload
      - {eval_time: 10m, alertname: GraphkilnQueueSlow, exp_alerts: []}
      - eval_time: 20m
        alertname: GraphkilnQueueSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: One request in twenty waits over 5 s for a thread on a.
              runbook: docs/runbook.md#graphkilnqueueslow

  - name: one event fires, and is forgotten in time
    interval: 1m
    input_series:
      - {series: 'graphkiln_requests_total{job="graphkiln", instance="a", status="internal"}', values: 0 0 1x70}
      - {series: 'graphkiln_dump_failures_total{job="graphkiln", instance="a"}', values: 0 0 1x70}
      - {series: 'graphkiln_dropped_log_lines_total{job="graphkiln", instance="a"}', values: 0 0 1x70}
      - {series: 'graphkiln_fusion_fallbacks_total{job="graphkiln", instance="a"}', values: 0 0 1x70}
      - {series: 'graphkiln_disk_cache_write_failures_total{job="graphkiln", instance="a"}', values: 0 0 1x70}
      - {series: 'graphkiln_cache_misses_total{job="graphkiln", instance="a", reason="damaged"}', values: 0 0 1x70}
      - {series: 'graphkiln_rank_faults_total{job="graphkiln", instance="a", finding="wait_cycle"}', values: 0 0 1x70}
      - {series: 'graphkiln_fixed_point_limit_total{job="graphkiln", instance="a", pipeline="default"}', values: 0 0 1x70}
      - {series: 'graphkiln_requests_total{job="graphkiln", instance="b", status="invalid_argument"}', values: 0 0 1x70}
      - {series: 'graphkiln_cache_misses_total{job="graphkiln", instance="b", reason="new_graph"}', values: 0 0 1x70}
    alert_rule_test:
      - eval_time: 3m
        alertname: GraphkilnInternalErrors
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a, status: internal}
            exp_annotations:
              summary: A compile on a failed through a fault of graphkiln's.
              runbook: docs/runbook.md#graphkilninternalerrors
      - {eval_time: 20m, alertname: GraphkilnInternalErrors, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnKernelsFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a could not compile a kernel, and left its ops unfused.
              runbook: docs/runbook.md#graphkilnkernelsfailing
      - {eval_time: 20m, alertname: GraphkilnKernelsFailing, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnDumpsFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a could not keep a flight record or another dump.
              runbook: docs/runbook.md#graphkilndumpsfailing
      - {eval_time: 20m, alertname: GraphkilnDumpsFailing, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnLogLinesDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a has dropped lines of its log.
              runbook: docs/runbook.md#graphkilnloglinesdropped
      - {eval_time: 20m, alertname: GraphkilnLogLinesDropped, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnCacheWritesFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a could not write to its disk cache.
              runbook: docs/runbook.md#graphkilncachewritesfailing
      - {eval_time: 20m, alertname: GraphkilnCacheWritesFailing, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnCacheDamaged
        exp_alerts:
          - exp_labels: {severity: info, job: graphkiln, instance: a, reason: damaged}
            exp_annotations:
              summary: a found a damaged entry in its disk cache.
              runbook: docs/runbook.md#graphkilncachedamaged
      - {eval_time: 65m, alertname: GraphkilnCacheDamaged, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnRankFault
        exp_alerts:
          - exp_labels: {severity: info, job: graphkiln, instance: a, finding: wait_cycle}
            exp_annotations:
              summary: "A job on a has collectives that cannot complete: wait_cycle."
              runbook: docs/runbook.md#graphkilnrankfault
      - {eval_time: 20m, alertname: GraphkilnRankFault, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnFixedPointLimit
        exp_alerts:
          - exp_labels: {severity: info, job: graphkiln, instance: a, pipeline: default}
            exp_annotations:
              summary: The pipeline default did not settle on a graph on a.
              runbook: docs/runbook.md#graphkilnfixedpointlimit
      - {eval_time: 65m, alertname: GraphkilnFixedPointLimit, exp_alerts: []}

  - name: large jobs
    interval: 1m
    input_series:
      - {series: 'graphkiln_undecided_rank_checks_total{job="graphkiln", instance="a"}', values: 0 0 1x20}
      - {series: 'graphkiln_undecided_rank_checks_total{job="graphkiln", instance="b"}', values: 3x22}
      - {series: 'graphkiln_job_evictions_total{job="graphkiln", instance="a", kind="report", timing="early"}', values: 0 0 9x20}
      - {series: 'graphkiln_job_evictions_total{job="graphkiln", instance="a", kind="dump", timing="early"}', values: 0 0 9x20}
      - {series: 'graphkiln_job_evictions_total{job="graphkiln", instance="b", kind="report", timing="routine"}', values: 0+9x22}
      - {series: 'graphkiln_job_evictions_total{job="graphkiln", instance="b", kind="record", timing="routine"}', values: 0+9x22}
    alert_rule_test:
      - eval_time: 3m
        alertname: GraphkilnRankCheckUndecided
        exp_alerts:
          - exp_labels: {severity: info, job: graphkiln, instance: a}
            exp_annotations:
              summary: A job's ranks on a waited in vain, and went on unchecked.
              runbook: docs/runbook.md#graphkilnrankcheckundecided
      - {eval_time: 20m, alertname: GraphkilnRankCheckUndecided, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnRankReportsEvicted
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a, kind: report, timing: early}
            exp_annotations:
              summary: a evicted rank reports that a verdict may need.
              runbook: docs/runbook.md#graphkilnrankreportsevicted
      - {eval_time: 20m, alertname: GraphkilnRankReportsEvicted, exp_alerts: []}
      - eval_time: 3m
        alertname: GraphkilnRecordsEvicted
        exp_alerts:
          - exp_labels: {severity: info, job: graphkiln, instance: a, kind: dump, timing: early}
            exp_annotations:
              summary: a evicted a dump that was less than an hour old.
              runbook: docs/runbook.md#graphkilnrecordsevicted
      - {eval_time: 20m, alertname: GraphkilnRecordsEvicted, exp_alerts: []}

  - name: denied calls
    interval: 1m
    input_series:
      - {series: 'graphkiln_denied_calls_total{job="graphkiln", instance="a", status="unauthenticated"}', values: 0+1x20}
      - {series: 'graphkiln_denied_calls_total{job="graphkiln", instance="b", status="unauthenticated"}', values: 0x15 9x4}
    alert_rule_test:
      - eval_time: 20m
        alertname: GraphkilnCallsDenied
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a, status: unauthenticated}
            exp_annotations:
              summary: a keeps turning calls away as unauthenticated.
              runbook: docs/runbook.md#graphkilncallsdenied

  - name: a rollout that stalls
    interval: 1m
    input_series:
      - {series: 'graphkiln_build_info{job="graphkiln", instance="a", version="1"}', values: 1x70 stale}
      - {series: 'graphkiln_build_info{job="graphkiln", instance="b", version="2"}', values: 1x80}
      - {series: 'graphkiln_build_info{job="graphkiln", instance="c", version="2"}', values: 1x80}
    alert_rule_test:
      - {eval_time: 30m, alertname: GraphkilnMixedVersions, exp_alerts: []}
      - eval_time: 65m
        alertname: GraphkilnMixedVersions
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln}
            exp_annotations:
              summary: The replicas have run 2 versions for an hour.
              runbook: docs/runbook.md#graphkilnmixedversions
      - {eval_time: 75m, alertname: GraphkilnMixedVersions, exp_alerts: []}

  - name: the proxies
    interval: 1m
    input_series:
      - {series: 'haproxy_backend_active_servers{job="graphkiln-proxy", instance="a", proxy="replicas"}', values: 3x9 0x10}
      - {series: 'haproxy_backend_active_servers{job="graphkiln-proxy", instance="b", proxy="replicas"}', values: 3x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: GraphkilnProxyHasNoReplica, exp_alerts: []}
      - {eval_time: 9m, alertname: GraphkilnProxiesDisagree, exp_alerts: []}
      - eval_time: 15m
        alertname: GraphkilnProxyHasNoReplica
        exp_alerts:
          - exp_labels: {severity: critical, job: graphkiln-proxy, instance: a, proxy: replicas}
            exp_annotations:
              summary: The proxy a can reach no replica.
              runbook: docs/runbook.md#graphkilnproxyhasnoreplica
      - eval_time: 15m
        alertname: GraphkilnProxiesDisagree
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln-proxy}
            exp_annotations:
              summary: The proxies see different numbers of replicas, so a job's ranks may not meet.
              runbook: docs/runbook.md#graphkilnproxiesdisagree

  - name: dropped replicas, of which one has restarted and one has gone
    interval: 1m
    input_series:
      - {series: 'haproxy_server_check_up_down_total{job="graphkiln-proxy", instance="p", proxy="replicas", server="a"}', values: 1x19 2x10}
      - {series: 'haproxy_server_check_up_down_total{job="graphkiln-proxy", instance="p", proxy="replicas", server="b"}', values: 1x19 2x10}
      - {series: 'haproxy_server_check_up_down_total{job="graphkiln-proxy", instance="p", proxy="replicas", server="c"}', values: 1x19 2x10}
      - {series: 'process_start_time_seconds{job="graphkiln", instance="a"}', values: 0x30}
      - {series: 'process_start_time_seconds{job="graphkiln", instance="b"}', values: 0x20 1260x9}
      - {series: 'process_start_time_seconds{job="graphkiln", instance="c"}', values: 0x20 stale}
    alert_rule_test:
      - {eval_time: 21m, alertname: GraphkilnReplicaDropped, exp_alerts: []}
      - eval_time: 22m
        alertname: GraphkilnReplicaDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln-proxy, instance: p, proxy: replicas, server: a}
            exp_annotations:
              summary: The proxy p dropped a, which has kept running.
              runbook: docs/runbook.md#graphkilnreplicadropped

  - name: the shared store, which "c" does not have
    interval: 1m
    input_series:
      - {series: 'graphkiln_store_configured{job="graphkiln", instance="a"}', values: 1x20}
      - {series: 'graphkiln_store_configured{job="graphkiln", instance="b"}', values: 1x20}
      - {series: 'graphkiln_store_configured{job="graphkiln", instance="c"}', values: 0x20}
      - {series: 'graphkiln_store_up{job="graphkiln", instance="a"}', values: 1x9 0x10}
      - {series: 'graphkiln_store_up{job="graphkiln", instance="b"}', values: 1x9 0 1x9}
      - {series: 'graphkiln_store_up{job="graphkiln", instance="c"}', values: 0x20}
      - {series: 'graphkiln_store_write_failures_total{job="graphkiln", instance="a"}', values: 0x9 1x10}
      - {series: 'graphkiln_store_write_failures_total{job="graphkiln", instance="b"}', values: 0x20}
      - {series: 'graphkiln_store_rejections_total{job="graphkiln", instance="a"}', values: 0x9 1x10}
      - {series: 'graphkiln_store_rejections_total{job="graphkiln", instance="b"}', values: 0x20}
      - {series: 'graphkiln_store_last_purge_timestamp_seconds{job="graphkiln", instance="a"}', values: 5x20}
      - {series: 'graphkiln_store_last_purge_timestamp_seconds{job="graphkiln", instance="b"}', values: 5x9 600x10}
      - {series: 'graphkiln_store_last_purge_timestamp_seconds{job="graphkiln", instance="c"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 13m, alertname: GraphkilnStoreDown, exp_alerts: []}
      - eval_time: 15m
        alertname: GraphkilnStoreDown
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a mostly cannot use the shared store.
              runbook: docs/runbook.md#graphkilnstoredown
      - {eval_time: 9m, alertname: GraphkilnStoreFull, exp_alerts: []}
      - eval_time: 10m
        alertname: GraphkilnStoreFull
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: The shared store is too full for the entries of a.
              runbook: docs/runbook.md#graphkilnstorefull
      - {eval_time: 9m, alertname: GraphkilnStoreTampered, exp_alerts: []}
      - eval_time: 10m
        alertname: GraphkilnStoreTampered
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: a got an entry with a wrong seal from the shared store.
              runbook: docs/runbook.md#graphkilnstoretampered
      - {eval_time: 11m, alertname: GraphkilnPurgeMissed, exp_alerts: []}
      - eval_time: 12m
        alertname: GraphkilnPurgeMissed
        exp_alerts:
          - exp_labels: {severity: warning, job: graphkiln, instance: a}
            exp_annotations:
              summary: The last purge has not reached a.
              runbook: docs/runbook.md#graphkilnpurgemissed

  - name: figures for the whole service
    interval: 1m
    input_series:
      - {series: 'graphkiln_cache_requests_total{job="graphkiln", instance="a", result="miss"}', values: 0+60x10}
      - {series: 'graphkiln_cache_requests_total{job="graphkiln", instance="b", result="hit"}', values: 0+120x10}
      - {series: 'graphkiln_cache_requests_total{job="graphkiln", instance="b", result="merged"}', values: 0+60x10}
      - {series: 'graphkiln_pass_duration_seconds_bucket{job="graphkiln", instance="a", pass="algebra", le="1"}', values: 0+60x10}
      - {series: 'graphkiln_pass_duration_seconds_bucket{job="graphkiln", instance="a", pass="algebra", le="+Inf"}', values: 0+60x10}
    promql_expr_test:
      - expr: job:graphkiln_cache_reuse:ratio_rate5m
        eval_time: 10m
        exp_samples:
          - {labels: 'job:graphkiln_cache_reuse:ratio_rate5m{job="graphkiln"}', value: 0.75}
      - expr: job_pass:graphkiln_pass_duration_seconds:p95_5m
        eval_time: 10m
        exp_samples:
          - {labels: 'job_pass:graphkiln_pass_duration_seconds:p95_5m{job="graphkiln", pass="algebra"}', value: 0.95}
